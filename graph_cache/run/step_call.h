#pragma once

#include <cstddef>

#include "io/outputs.h"
#include "stepgraph/engine/event.h"
#include "stepgraph/internal/key.h"

namespace stepgraph::internal {

// One call of Run, in the parts that the runner times apart. They are called in this order.
class StepCall {
 public:
  // Checks the arguments, fills in the key, and returns the batch size without padding.
  virtual std::int64_t Describe(Key& key) = 0;
  // Queues the inputs, ahead of the graph.
  virtual void Feed(std::size_t /*slot*/) {}
  // Calls the user's code. A replay leaves this out.
  virtual SharedOutputs Body() = 0;
  // Queues the copy of the outputs. Returns an event that follows it, or null if there is none.
  virtual const Event* Fetch(std::size_t /*slot*/, const SharedOutputs& /*outputs*/) {
    return nullptr;
  }

 protected:
  ~StepCall() = default;
};

}  // namespace stepgraph::internal

#pragma once

#include <cstddef>
#include <functional>

#include "stepgraph/engine/function_ref.h"
#include "stepgraph/engine/handle.h"
#include "stepgraph/engine/state.h"
#include "stepgraph/graph_cache/check_report.h"
#include "stepgraph/graph_cache/field.h"
#include "stepgraph/graph_cache/input.h"
#include "stepgraph/graph_cache/ledger.h"
#include "stepgraph/graph_cache/options.h"
#include "stepgraph/graph_cache/result.h"
#include "stepgraph/graph_cache/step_context.h"

namespace stepgraph {

// A GraphCache that also owns what goes stale in a graph: inputs, changing scalars, temporaries,
// random numbers and outputs. What is said there of keys, errors and threads holds here too.
class Step {
 public:
  // It keeps the stream and the body; what the body refers to must outlive it. Bad options throw
  // kInvalidArgument.
  Step(const Stream& stream, std::function<void(StepContext&)> body, const Options& options = {});

  // Queues one step and returns, unless too many are in flight. The key is the name, shape and
  // dtype of every input, and `fields`: add there whatever else the body branches on.
  Result Run(ListRef<Input> inputs = {}, ListRef<Field> fields = {});

  // As in GraphCache. The random position is restored too, and Check also compares the outputs.
  void Prepare(ListRef<Input> example, const State& state, ListRef<Field> fields = {});
  CheckReport Check(const State& state, int steps, FunctionRef<void(int)> iteration);
  void SetStrict(bool strict);
  void Invalidate();
  void OnStep(std::function<void(const StepRecord&, const Result&)> callback);
  const Ledger& ledger();
  const Ledger& Drain();
  const Stream& stream() const;
  const Graph* graph() const;

  // What the next step's random numbers depend on. Setting it causes no capture.
  RandomPosition random_position() const;
  void set_random_position(RandomPosition position);

  // The memory set aside for temporaries: the most that any key needs.
  std::size_t temporary_bytes() const;

 private:
  class Impl;
  internal::Handle<Impl> impl_;
};

}  // namespace stepgraph

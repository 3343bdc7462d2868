#pragma once

#include <memory>
#include <vector>

#include "input_stager.h"
#include "outputs.h"
#include "stepgraph/internal/context.h"

namespace stepgraph::internal {

// What a Step keeps from one call of its body to the next.
struct BodyResources {
  struct Branch {
    Stream stream;
    Event event;
  };

  std::shared_ptr<Arena> arena;
  StableMemory outputs;
  std::vector<Branch> branches;
};

// One call of a Step's body: the state behind its StepContext.
class BodyCall {
 public:
  BodyCall(const Stream& stream, const InputStager& stager, BodyResources& resources);

  void* Scratch(std::size_t bytes);
  void* Declare(std::string_view name, const ArrayView& like);
  Stream Fork();
  void Join(const Stream& forked);

  // Joins the streams that are still forked, and returns whether there were any.
  bool JoinAll();
  Outputs& outputs() { return outputs_; }

  const InputStager& stager;
  Context context;

 private:
  BodyResources& resources_;
  std::vector<std::shared_ptr<Arena::Block>> scratch_;
  std::vector<bool> forked_;  // By branch.
  Outputs outputs_;
};

}  // namespace stepgraph::internal

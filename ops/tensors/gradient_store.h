#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "stepgraph/ops/autodiff.h"

namespace stepgraph::internal {

// The gradients of one set of Parameters, and whether they hold anything that must be kept.
class GradientStore {
 public:
  std::size_t Add(Tensor gradient);
  const Tensor& gradient(std::size_t index) const { return entries_[index].gradient; }

  // Backward calls these in order. End zeroes the gradients that were to be replaced, but that the
  // loss did not reach.
  void Begin(Gradients mode);
  InputGradients::Target Write(std::size_t index);
  void End();

  // An optimizer has used the gradients, or they were zeroed.
  void Consume() { unconsumed_ = false; }

 private:
  struct Entry {
    Tensor gradient;
    bool holds_value = false;  // Whether the next Write must add to it.
  };
  Gradients ResolveAuto() const;

  std::vector<Entry> entries_;
  bool accumulates_ = false;  // kAdd has been used.
  bool unconsumed_ = false;
  std::shared_ptr<const bool> last_call_;  // The body's call in which Begin last ran.
};

// One op's place in the backward pass, or a parameter's.
struct GradientNode {
  static std::shared_ptr<GradientNode> Create(const Tensor& value);

  std::uint64_t sequence = 0;  // Greater than that of its inputs.
  Shape shape;
  std::int64_t bucket = 0;
  std::vector<std::shared_ptr<GradientNode>> inputs;
  std::function<void(const Tensor&, InputGradients&)> backward;
  Tensor gradient;  // The sum of what Backward has passed to it so far.

  std::shared_ptr<GradientStore> store;  // For a parameter: its gradient is at `index` here.
  std::size_t index = 0;
};

// WithGradient for any number of inputs.
Tensor WithGradientOfAll(const Tensor& output, std::span<const Tensor> inputs,
                         std::function<void(const Tensor&, InputGradients&)> backward);

// Throws if a backward function is running whose op came before the latest Assign to this memory.
void RequireNotAssignedSinceForward(const Storage& storage);

// Whether this is the constant 1 that Backward starts from, which an op need not multiply by.
bool IsUnitGradient(const Tensor& gradient);

// Whether an op on these tensors will be differentiated.
bool WantsGradient(std::initializer_list<const Tensor*> inputs);

}  // namespace stepgraph::internal

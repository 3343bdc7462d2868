#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "stepgraph/engine/handle.h"
#include "stepgraph/engine/state.h"
#include "stepgraph/ops/tensor.h"

namespace stepgraph {

namespace internal {
class ParameterStore;
}

// How a parameter starts.
struct Init {
  static Init Constant(float value) { return {.offset = value}; }
  static Init Uniform(float bound) { return {.offset = -bound, .scale = 2 * bound}; }  // Around 0.
  static Init Normal(float deviation) { return {.scale = deviation, .normal = true}; }

  float offset = 0;
  float scale = 0;
  bool normal = false;
};

// A model's named float32 weights and their gradients, side by side, so that an optimizer updates
// them all with one kernel. Their addresses never change. Copies name the same set.
class Parameters {
 public:
  // Initial values depend on the seed and on the order of the calls to Add.
  explicit Parameters(Device device, std::uint64_t seed = 0);

  // Add all of them before making an optimizer, and outside any step.
  Tensor Add(const std::string& name, const Shape& shape, Init init);
  // State that is saved and checked with the weights, but that no optimizer updates. It starts at
  // `value`, which must be 0 unless it is float32.
  Tensor AddBuffer(const std::string& name, const Shape& shape, DType dtype = DType::kFloat32,
                   float value = 0);

  // Throws if there is no such weight or buffer.
  Tensor operator[](const std::string& name) const;
  Device device() const;
  std::int64_t count() const;  // Of the weights' elements.

  // Like an op, it is queued inside a step, and waits outside one.
  void ZeroGradients() const;
  // All gradients as one axis, with zeros in the gaps between them: what AllReduce sums.
  Tensor gradients() const;

  // The weights and buffers by name: what a file holds.
  State state() const;
  // The gradients by name. Prepare and Check need them too, if they accumulate over steps.
  State gradient_state() const;

  const std::shared_ptr<internal::ParameterStore>& impl() const { return store_.shared(); }

 private:
  internal::SharedHandle<internal::ParameterStore> store_;
};

}  // namespace stepgraph

#pragma once

/// @file
/// A model's weights.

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

/// How a parameter starts.
///
/// @code
/// parameters.Add("table", {1000, 64}, sg::Init::Normal(0.02F));
/// @endcode
///
/// It throws nothing.
struct Init {
  /// All elements equal.
  static Init Constant(float value) { return {.offset = value}; }
  /// Uniform from `-bound` to `bound`.
  static Init Uniform(float bound) { return {.offset = -bound, .scale = 2 * bound}; }
  /// Normal, with mean 0.
  static Init Normal(float deviation) { return {.scale = deviation, .normal = true}; }

  float offset = 0;     ///< An element is `offset + scale * draw`.
  float scale = 0;      ///< 0 for a constant.
  bool normal = false;  ///< Whether the draw is normal, or else uniform in [0, 1).
};

/// A model's named float32 weights and their gradients, side by side, so that an optimizer updates
/// them all with one kernel. Their addresses never change. Copies name the same set.
///
/// @code
/// sg::Parameters model(device, /*seed=*/1);
/// const sg::Tensor scale = model.Add("scale", {64}, sg::Init::Constant(1));
/// sg::SaveSafetensors("model.safetensors", model.state(), device);
/// @endcode
///
/// @throws Error kInvalidArgument for a name that is taken or unknown, or for a weight that is
/// added inside a step or after an optimizer was made.
class Parameters {
 public:
  /// Initial values depend on the seed and on the order of the calls to Add.
  explicit Parameters(Device device, std::uint64_t seed = 0);

  /// Adds a weight. Add all of them before making an optimizer, and outside any step.
  Tensor Add(const std::string& name, const Shape& shape, Init init);
  /// State that is saved and checked with the weights, but that no optimizer updates. It starts at
  /// `value`, which must be 0 unless it is float32.
  Tensor AddBuffer(const std::string& name, const Shape& shape, DType dtype = DType::kFloat32,
                   float value = 0);

  /// The weight or buffer of that name.
  Tensor operator[](const std::string& name) const;
  /// Where they lie.
  Device device() const;
  /// The elements of all weights together.
  std::int64_t count() const;

  /// Sets all gradients to zero. Like an op, it is queued inside a step, and waits outside one.
  void ZeroGradients() const;
  /// All gradients as one axis, with zeros in the gaps between them: what AllReduce sums.
  Tensor gradients() const;

  /// The weights and buffers by name: what a file holds.
  State state() const;
  /// The gradients by name. Prepare and Check need them too, if they accumulate over steps.
  State gradient_state() const;

  /// @private
  const std::shared_ptr<internal::ParameterStore>& impl() const { return store_.shared(); }

 private:
  internal::SharedHandle<internal::ParameterStore> store_;
};

}  // namespace stepgraph

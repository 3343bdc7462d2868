#pragma once

/// @file
/// Reverse-mode differentiation.
///
/// An op on a tensor that depends on a parameter attaches a node to its result, through
/// WithGradient. The node owns the nodes of the op's inputs, and a backward function that keeps
/// alive the tensors it will read. Backward visits the nodes from the latest to the earliest, and
/// calls and then frees each function. A node's gradient is dropped once it is used, while a
/// parameter's stays in its Parameters. All of this is host code: a graph holds only the kernels
/// that it launched.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>

#include "stepgraph/ops/tensor.h"

namespace stepgraph {

/// What Backward does with the gradients that the parameters already hold.
///
/// @code
/// sg::Backward(sg::Mean(x * parameters["scale"]), sg::Gradients::kAdd);
/// @endcode
enum class Gradients : std::uint8_t {
  /// Adds to those of this same step since its last update, and replaces older ones. It throws
  /// where that could lose gradients that no optimizer has used.
  kAuto,
  /// Overwrites them.
  kReplace,
  /// Adds to them, for accumulation over steps. Call Parameters::ZeroGradients after each update.
  kAdd,
};

/// Computes the gradient of a single value for every parameter. Where the loss does not depend on a
/// parameter, that is zero. It frees what the forward pass kept, so it can be called once per loss.
void Backward(const Tensor& loss, Gradients gradients = Gradients::kAuto);

/// While one lives, this thread's ops keep nothing for Backward, which saves memory in evaluation.
///
/// @code
/// const sg::NoGradient evaluating;
/// const sg::Tensor scaled = x * parameters["scale"];
/// @endcode
///
/// It throws nothing.
class NoGradient {
 public:
  /// Turns gradients off.
  NoGradient();
  NoGradient(const NoGradient&) = delete;
  NoGradient& operator=(const NoGradient&) = delete;
  /// Restores what held before.
  ~NoGradient();

 private:
  bool previous_;
};

namespace internal {
class BackwardPass;
}

/// Where an op's backward function puts the gradients of its inputs, by their positions.
///
/// @code
/// const sg::Tensor reversed = sg::WithGradient(
///     x.Detach(), {x}, [](const sg::Tensor& dy, sg::InputGradients& to) { to.Add(0, -dy); });
/// @endcode
///
/// @throws Error kInvalidArgument for a gradient that does not have its input's shape.
class InputGradients {
 public:
  /// Memory to compute a gradient in: add to it if `add`, and otherwise overwrite all of it.
  struct Target {
    Tensor tensor;     ///< Of the input's shape.
    bool add = false;  ///< Whether it holds a gradient already.
  };

  /// @private
  InputGradients(internal::BackwardPass& pass, internal::GradientNode& node)
      : pass_(pass), node_(node) {}

  /// Whether a parameter lies behind this input, so that its gradient is worth computing.
  bool Wanted(std::size_t input) const;
  /// Adds to an input's gradient. Does nothing if that is not wanted.
  void Add(std::size_t input, const Tensor& gradient);
  /// Spares Add's copy. The tensor is undefined if the gradient is not wanted.
  Target Into(std::size_t input);

 private:
  internal::BackwardPass& pass_;
  internal::GradientNode& node_;
};

/// Makes `output` differentiable: Backward will call `backward` with the output's gradient, at most
/// once. Inputs may be undefined.
Tensor WithGradient(const Tensor& output, std::initializer_list<Tensor> inputs,
                    std::function<void(const Tensor& gradient, InputGradients& inputs)> backward);

}  // namespace stepgraph

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>

#include "stepgraph/ops/tensor.h"

// Reverse-mode differentiation. An op on a tensor that depends on a parameter attaches a node to
// its result, through WithGradient. The node owns the nodes of the op's inputs, and a backward
// function that keeps alive the tensors it will read. Backward visits the nodes from the latest to
// the earliest, and calls and then frees each function. A node's gradient is dropped once it is
// used, while a parameter's stays in its Parameters. All of this is host code: a graph holds only
// the kernels that it launched.
namespace stepgraph {

// What Backward does with the gradients that the parameters already hold.
enum class Gradients : std::uint8_t {
  // Adds to those of this same step since its last update, and replaces older ones. It throws where
  // that could lose gradients that no optimizer has used.
  kAuto,
  kReplace,
  kAdd,  // For accumulation over steps. Call Parameters::ZeroGradients after each update.
};

// Computes the gradient of a single value for every parameter. Where the loss does not depend on a
// parameter, that is zero. It frees what the forward pass kept, so it can be called once per loss.
void Backward(const Tensor& loss, Gradients gradients = Gradients::kAuto);

// While one lives, this thread's ops keep nothing for Backward, which saves memory in evaluation.
class NoGradient {
 public:
  NoGradient();
  NoGradient(const NoGradient&) = delete;
  NoGradient& operator=(const NoGradient&) = delete;
  ~NoGradient();

 private:
  bool previous_;
};

namespace internal {
class BackwardPass;
}

// Where an op's backward function puts the gradients of its inputs, by their positions.
class InputGradients {
 public:
  // Memory to compute a gradient in: add to it if `add`, and otherwise overwrite all of it.
  struct Target {
    Tensor tensor;
    bool add = false;
  };

  InputGradients(internal::BackwardPass& pass, internal::GradientNode& node)
      : pass_(pass), node_(node) {}

  bool Wanted(std::size_t input) const;
  // Does nothing if the gradient is not wanted.
  void Add(std::size_t input, const Tensor& gradient);
  // Spares Add's copy. The tensor is undefined if the gradient is not wanted.
  Target Into(std::size_t input);

 private:
  internal::BackwardPass& pass_;
  internal::GradientNode& node_;
};

// Makes `output` differentiable: Backward will call `backward` with the output's gradient, at most
// once. Inputs may be undefined.
Tensor WithGradient(const Tensor& output, std::initializer_list<Tensor> inputs,
                    std::function<void(const Tensor& gradient, InputGradients& inputs)> backward);

}  // namespace stepgraph

#pragma once

/// @file
/// Matrix products.

#include <cstdint>
#include <string>
#include <utility>

#include "stepgraph/ops/parameters.h"
#include "stepgraph/ops/tensor.h"

namespace stepgraph {

/// What a layer can apply to its result at no extra cost.
///
/// @code
/// const sg::Tensor hidden = sg::Linear(parameters["weight"])(x, sg::Fused::kRelu);
/// @endcode
enum class Fused : std::uint8_t {
  kNothing,  ///< The plain result.
  kRelu,     ///< A ReLU.
};
/// Whether a layer has a bias.
///
/// @code
/// const sg::Linear plain(parameters, "plain", 784, 10, sg::Bias::kNone);
/// @endcode
enum class Bias : std::uint8_t {
  kNone,     ///< It has none.
  kLearned,  ///< It has one, which is trained.
};

/// x · weightᵀ + bias over the last axis, with PyTorch's names, layout and initialisation.
///
/// @code
/// const sg::Linear head(parameters, "head", 784, 10);
/// const sg::Tensor scores = head(x);
/// @endcode
///
/// @throws Error kInvalidArgument for sizes that do not fit, and as Parameters::Add does.
struct Linear {
  /// Adds `name.weight` and `name.bias` to the parameters.
  Linear(Parameters& parameters, const std::string& name, std::int64_t inputs, std::int64_t outputs,
         Bias with = Bias::kLearned);
  /// Over existing tensors, as for tied weights.
  explicit Linear(Tensor weight, Tensor bias = {})
      : weight(std::move(weight)), bias(std::move(bias)) {}

  /// Applies it to `x`, whose last axis has `inputs` elements.
  Tensor operator()(const Tensor& x, Fused then = Fused::kNothing) const;

  Tensor weight;  ///< [outputs, inputs]
  Tensor bias;    ///< [outputs], or undefined
};

/// The product of `[..., m, k]` by `[..., k, n]`. The leading axes broadcast.
Tensor MatMul(const Tensor& a, const Tensor& b);

}  // namespace stepgraph

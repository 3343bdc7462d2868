#pragma once

/// @file
/// Convolution, pooling and upsampling.
///
/// Images are [batch, height, width, channels], which is the fast layout on both back ends. Permute
/// PyTorch's with {0, 2, 3, 1}, and back with {0, 3, 1, 2}.

#include <cstdint>
#include <string>
#include <utility>

#include "stepgraph/ops/linear.h"

namespace stepgraph {

/// A convolution with a square filter, and with PyTorch's names, weight layout and initialisation.
///
/// @code
/// const sg::Conv2d conv(parameters, "conv", 3, 32, 3, {.padding = 1});
/// const sg::Tensor features = sg::MaxPool2d(conv(x, sg::Fused::kRelu), 2);
/// @endcode
///
/// @throws Error kInvalidArgument for sizes that do not fit, and as Parameters::Add does.
struct Conv2d {
  /// How the filter moves.
  struct Options {
    std::int64_t stride = 1;     ///< In both directions.
    std::int64_t padding = 0;    ///< Zeros, on every side.
    Bias bias = Bias::kLearned;  ///< Whether each output channel has one.
  };

  /// Adds `name.weight` and `name.bias` to the parameters. `inputs` and `outputs` count channels.
  Conv2d(Parameters& parameters, const std::string& name, std::int64_t inputs, std::int64_t outputs,
         std::int64_t kernel_size, const Options& options);
  /// Over existing tensors.
  Conv2d(Tensor weight, Tensor bias, std::int64_t stride, std::int64_t padding)
      : weight(std::move(weight)), bias(std::move(bias)), stride(stride), padding(padding) {}

  /// Applies it to a batch of images.
  Tensor operator()(const Tensor& x, Fused then = Fused::kNothing) const;

  Tensor weight;         ///< [outputs, inputs, height, width]
  Tensor bias;           ///< [outputs], or undefined
  std::int64_t stride;   ///< As in Options.
  std::int64_t padding;  ///< As in Options.
};

/// The largest of each square window; what does not fill one is dropped. Of equals, the first gets
/// the gradient. The padding is at most half the window, and never wins.
Tensor MaxPool2d(const Tensor& x, std::int64_t size, std::int64_t stride, std::int64_t padding);
/// Without padding.
inline Tensor MaxPool2d(const Tensor& x, std::int64_t size, std::int64_t stride) {
  return MaxPool2d(x, size, stride, 0);
}
/// With windows side by side.
inline Tensor MaxPool2d(const Tensor& x, std::int64_t size) { return MaxPool2d(x, size, size); }

/// The mean of each such window, in which the padding counts as zeros.
Tensor AvgPool2d(const Tensor& x, std::int64_t size, std::int64_t stride, std::int64_t padding = 0);
/// With windows side by side.
inline Tensor AvgPool2d(const Tensor& x, std::int64_t size) { return AvgPool2d(x, size, size); }

/// Repeats each pixel `factor` times, down and across.
Tensor Upsample2d(const Tensor& x, std::int64_t factor);

}  // namespace stepgraph

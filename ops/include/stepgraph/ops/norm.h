#pragma once

/// @file
/// Normalising layers. Both take their features from the last axis, and have PyTorch's names and
/// defaults.

#include <cstdint>
#include <string>

#include "stepgraph/ops/parameters.h"

namespace stepgraph {

/// Normalises each feature over all other axes, without the padding.
///
/// @code
/// const sg::BatchNorm norm(parameters, "norm", 32);
/// const sg::Tensor normal = norm(x, /*training=*/true);
/// @endcode
///
/// @throws Error kInvalidArgument for sizes that do not fit, and as Parameters::Add does.
struct BatchNorm {
  /// Adds its two weights and three buffers to the parameters, under `name`.
  BatchNorm(Parameters& parameters, const std::string& name, std::int64_t features);

  /// Training uses the batch's statistics and updates the running ones; evaluation uses those. If
  /// one Step does both, put `training` in its key.
  Tensor operator()(const Tensor& x, bool training) const;

  Tensor weight;               ///< [features]
  Tensor bias;                 ///< [features]
  Tensor running_mean;         ///< [features]
  Tensor running_var;          ///< [features]
  Tensor num_batches_tracked;  ///< A single int64.
  float momentum = 0.1F;       ///< A batch's share in the running statistics.
  float epsilon = 1e-5F;       ///< Added to the variance.
};

/// Normalises each row of features.
///
/// @code
/// const sg::LayerNorm norm(parameters, "norm", 128);
/// const sg::Tensor normal = norm(x);
/// @endcode
///
/// @throws Error kInvalidArgument for sizes that do not fit, and as Parameters::Add does.
struct LayerNorm {
  /// Adds `name.weight` and `name.bias` to the parameters.
  LayerNorm(Parameters& parameters, const std::string& name, std::int64_t features);

  /// Applies it to `x`, whose last axis has `features` elements.
  Tensor operator()(const Tensor& x) const;

  Tensor weight;          ///< [features]
  Tensor bias;            ///< [features]
  float epsilon = 1e-5F;  ///< Added to the variance.
};

}  // namespace stepgraph

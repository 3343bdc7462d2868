#pragma once

/// @file
/// Losses. Each is a single value: the mean over the real rows of the batch.

#include <cstdint>

#include "stepgraph/ops/tensor.h"

namespace stepgraph {

/// The label that CrossEntropy leaves out, as in PyTorch.
inline constexpr std::int64_t kIgnoredLabel = -100;

/// Softmax over the last axis of `scores`, against int32 or int64 labels of the other axes' shape.
/// kIgnoredLabel leaves a row out. Any other label out of range makes the loss NaN.
Tensor CrossEntropy(const Tensor& scores, const Tensor& labels);

/// The shapes must be equal: broadcasting [n, 1] against [n] is never what was meant.
Tensor MeanSquaredError(const Tensor& prediction, const Tensor& target);
/// Of sigmoid(logits) against targets from 0 to 1, of the same shape.
Tensor BinaryCrossEntropy(const Tensor& logits, const Tensor& targets);

}  // namespace stepgraph

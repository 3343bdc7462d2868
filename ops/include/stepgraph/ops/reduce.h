#pragma once

/// @file
/// Sums, means and extremes.
///
/// Padding is left out. A negative axis counts from the end, and the result lacks the axes given.

#include <vector>

#include "stepgraph/ops/tensor.h"

namespace stepgraph {

/// The sum along these axes.
Tensor Sum(const Tensor& x, const std::vector<int>& axes);
/// The mean along these axes.
Tensor Mean(const Tensor& x, const std::vector<int>& axes);

/// The sum of all elements.
Tensor Sum(const Tensor& x);
/// The mean of all elements.
Tensor Mean(const Tensor& x);

/// The int64 place of the first largest element along an axis, or of the first NaN.
Tensor ArgMax(const Tensor& x, int axis);
/// Likewise of the first smallest.
Tensor ArgMin(const Tensor& x, int axis);
/// The element at ArgMax, which alone gets the gradient. To compare two tensors, use Maximum.
Tensor Max(const Tensor& x, int axis);
/// Likewise at ArgMin.
Tensor Min(const Tensor& x, int axis);

}  // namespace stepgraph

#pragma once

#include <vector>

#include "stepgraph/ops/tensor.h"

// Padding is left out. A negative axis counts from the end, and the result lacks the axes given.
namespace stepgraph {

Tensor Sum(const Tensor& x, const std::vector<int>& axes);
Tensor Mean(const Tensor& x, const std::vector<int>& axes);

// Over all axes.
Tensor Sum(const Tensor& x);
Tensor Mean(const Tensor& x);

// The int64 place of the first largest or smallest along an axis, or of the first NaN.
Tensor ArgMax(const Tensor& x, int axis);
Tensor ArgMin(const Tensor& x, int axis);
// The element at that place, which alone gets the gradient. To compare two tensors, use Maximum.
Tensor Max(const Tensor& x, int axis);
Tensor Min(const Tensor& x, int axis);

}  // namespace stepgraph

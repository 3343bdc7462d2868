#pragma once

/// @file
/// Conversion between dtypes.

#include "stepgraph/ops/tensor.h"

namespace stepgraph {

/// Converts between any two dtypes, and returns x itself if they are the same. Other ops compute in
/// float32 alone. A float becomes an integer by rounding toward zero: the nearest one in range, and
/// 0 for NaN. An integer that does not fit another wraps around. Gradients pass between floats.
Tensor Cast(const Tensor& x, DType dtype);

}  // namespace stepgraph

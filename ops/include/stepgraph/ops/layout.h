#pragma once

/// @file
/// Ops that rearrange elements.
///
/// These copy, unless the elements are already in place. A negative axis counts from the end. A
/// padded batch must stay the first axis, and whole.

#include <cstdint>
#include <vector>

#include "stepgraph/ops/tensor.h"

namespace stepgraph {

/// Axis i of the result is axis order[i] of x.
Tensor Permute(const Tensor& x, const std::vector<int>& order);
/// Swaps the last two axes.
Tensor Transpose(const Tensor& x);
/// From `begin` up to `end`, which is left out.
Tensor Slice(const Tensor& x, int axis, std::int64_t begin, std::int64_t end);

/// Joins tensors that differ only in this axis.
Tensor Concat(const std::vector<Tensor>& parts, int axis);
/// Joins tensors of one shape along a new axis, which is this one of the result.
Tensor Stack(const std::vector<Tensor>& parts, int axis);

/// Picks along an axis, by int32 or int64 indices; one that is out of range gives NaN. Their shape
/// is that of x, with any size in this axis or without it, and the result has their shape.
Tensor Gather(const Tensor& x, int axis, const Tensor& indices);

}  // namespace stepgraph

#include "stepgraph/ops/layout.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <numeric>

#include "building_blocks.h"
#include "kernels/layout.h"
#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/ops/autodiff.h"
#include "stepgraph/ops/reduce.h"
#include "tensors/tensor_access.h"

namespace stepgraph {
namespace {

using kernels::Strides;
using Sizes = std::vector<Index>;

Sizes DenseSteps(const Shape& shape) {
  Sizes steps(shape.dims().size(), 1);
  for (int axis = shape.rank() - 1; axis > 0; --axis) steps[axis - 1] = steps[axis] * shape[axis];
  return steps;
}

// Merges axes that are contiguous with each other, which spares divisions and lengthens the rows.
Strides Merge(const Shape& shape, const Sizes& steps) {
  Strides merged{};
  std::ranges::fill(merged.sizes, 1);
  int last = -1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    if (last < 0 || steps[axis] != merged.sizes[last] * merged.steps[last]) {
      merged.steps[++last] = steps[axis];
    }
    merged.sizes[last] *= shape[axis];
  }
  return merged;
}

Index RowCount(const Shape& shape, const Strides& strides) {
  return shape.elements() > 0 ? shape.elements() / strides.sizes[0] : 0;
}

// The elements of x at `offset` plus these steps, as a dense tensor without a gradient.
template <typename Kernel>
Tensor Dense(const Tensor& x, const Shape& shape, const Sizes& steps, Index offset,
             std::int64_t bucket) {
  const Strides strides = Merge(shape, steps);
  const bool in_place =
      shape.elements() == x.elements() &&
      (x.elements() <= 1 || (strides.sizes[0] == x.elements() && strides.steps[0] == 1));
  if (in_place) return TensorAccess::View(x, shape, bucket);
  Tensor y = TensorAccess::View(Tensor::Empty(x.device(), shape), shape, bucket);
  if (y.elements() == 0) return y;
  const Index rows = RowCount(shape, strides);
  // A thinner plane would leave most of a tile empty, and its few lines stay in the cache anyway.
  constexpr Index kThinnestPlane = 8;
  if (std::is_same_v<Kernel, kernels::Permute> && strides.sizes[0] >= kThinnestPlane &&
      strides.steps[0] != 1 && kernels::Planes(strides).rows >= kThinnestPlane) {
    kLaunch<kernels::Transpose>(x.device(), y.data(), x.data(), rows, y.Live(), strides);
  } else {
    kLaunch<Kernel>(x.device(), Width::OfCells(rows, strides.sizes[0]), y.data(), x.data() + offset,
                    rows, y.Live(), strides);
  }
  return y;
}

[[noreturn]] void RefuseToMixPadding(const char* op) {
  Reject(
      "%s would mix the rows of a padded batch with its padding. Keep the batch as the first axis "
      "of every tensor that has one, or do without buckets",
      op);
}

}  // namespace

Tensor Permute(const Tensor& x, const std::vector<int>& order) {
  RequireFloats("Permute", {&x});
  const Sizes dense = DenseSteps(x.shape());
  Sizes sizes;
  Sizes steps;
  std::vector<int> inverse(dense.size(), -1);
  for (const int given : order) {
    const int axis = AxisOf("Permute", x, given);
    inverse[axis] = static_cast<int>(sizes.size());
    sizes.push_back(x.shape()[axis]);
    steps.push_back(dense[axis]);
  }
  if (order.size() != dense.size() || std::ranges::count(inverse, -1) > 0) {
    Reject("Permute: {%s} does not name each axis of %s once", absl::StrJoin(order, ", "),
           x.shape().ToString());
  }
  if (x.padded() && inverse[0] != 0) RefuseToMixPadding("Permute");
  return WithGradient(
      Dense<kernels::Permute>(x, Shape(sizes), steps, 0, TensorAccess::Bucket(x)), {x},
      [inverse](const Tensor& dy, InputGradients& to) { to.Add(0, Permute(dy, inverse)); });
}

Tensor Transpose(const Tensor& x) {
  std::vector<int> order(x.shape().dims().size());
  std::iota(order.begin(), order.end(), 0);
  const int second_last = AxisOf("Transpose", x, -2);
  std::swap(order[second_last], order.back());
  return Permute(x, order);
}

Tensor Slice(const Tensor& x, int axis, std::int64_t begin, std::int64_t end) {
  RequireFloats("Slice", {&x});
  axis = AxisOf("Slice", x, axis);
  if (begin < 0 || end < begin || end > x.shape()[axis]) {
    Reject("Slice: %d to %d is not within axis %d of %s", begin, end, axis, x.shape().ToString());
  }
  if (x.padded() && axis == 0) RefuseToMixPadding("Slice");
  const Sizes steps = DenseSteps(x.shape());
  const Index offset = begin * steps[axis];
  const Tensor y = Dense<kernels::Slice>(x, x.shape().With(axis, end - begin), steps, offset,
                                         TensorAccess::Bucket(x));
  return WithGradient(y, {x}, [=](const Tensor& dy, InputGradients& to) {
    const auto [dx, add] = to.Into(0);
    if (!add) Clear(dx);
    if (dy.elements() == 0) return;
    const Strides strides = Merge(dy.shape(), steps);
    kLaunch<kernels::SliceBackward>(
        dy.device(), Width::OfCells(RowCount(dy.shape(), strides), strides.sizes[0]),
        dx.data() + offset, dy.data(), RowCount(dy.shape(), strides), strides);
  });
}

Sizes CommonSizes(const char* op, std::span<const Index> a, std::span<const Index> b) {
  const std::span<const Index> shorter = a.size() < b.size() ? a : b;
  const std::span<const Index> longer = a.size() < b.size() ? b : a;
  Sizes common(longer.begin(), longer.end());
  auto size = common.end() - std::ssize(shorter);
  for (const Index other : shorter) {
    if (*size != other && *size != 1 && other != 1) {
      Reject("%s: [%s] and [%s] do not broadcast", op, absl::StrJoin(a, ", "),
             absl::StrJoin(b, ", "));
    }
    if (*size == 1) *size = other;
    ++size;
  }
  return common;
}

Tensor Expand(const char* op, const Tensor& x, const Shape& shape, std::int64_t bucket) {
  if (x.shape() == shape && TensorAccess::Bucket(x) == bucket) return x;
  const int added = shape.rank() - x.shape().rank();
  if (bucket > 0) {
    // An unpadded x must repeat along the batch: a first size equal to the bucket is a coincidence.
    const bool fits =
        x.padded() ? added == 0 && x.shape()[0] == shape[0] : added > 0 || x.shape()[0] == 1;
    if (!fits) RefuseToMixPadding(op);
  }
  const Sizes dense = DenseSteps(x.shape());
  Sizes steps(shape.dims().size());
  std::vector<int> repeated;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axis >= added && x.shape()[axis - added] == shape[axis] &&
        (axis > 0 || x.padded() || bucket == 0)) {
      steps[axis] = dense[axis - added];
    } else {
      repeated.push_back(axis);
    }
  }
  return WithGradient(Dense<kernels::Broadcast>(x, shape, steps, 0, bucket), {x},
                      [repeated, original = x.shape()](const Tensor& dy, InputGradients& to) {
                        to.Add(0, Sum(dy, repeated).Reshape(original));
                      });
}

}  // namespace stepgraph

#include "stepgraph/ops/layout.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <numeric>

#include "building_blocks.h"
#include "kernels/layout.h"
#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/ops/autodiff.h"
#include "tensors/gradient_store.h"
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
  RequireFloats("Transpose", {&x});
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

Tensor Concat(const std::vector<Tensor>& parts, int axis) {
  Require(!parts.empty(), "Concat needs at least one tensor");
  const Tensor& first = parts.front();
  axis = AxisOf("Concat", first, axis);
  if (first.padded() && axis == 0) RefuseToMixPadding("Concat");
  Sizes starts = {0};
  for (const Tensor& part : parts) {
    RequireFloats("Concat", {&part, &first});
    if (part.shape().rank() != first.shape().rank() ||
        part.shape().With(axis, 0) != first.shape().With(axis, 0)) {
      Reject("Concat: %s and %s may differ only in axis %d", first.shape().ToString(),
             part.shape().ToString(), axis);
    }
    RequireSamePadding("Concat", first, part);
    starts.push_back(starts.back() + part.shape()[axis]);
  }
  const Tensor y = Tensor::Like(first, first.shape().With(axis, starts.back()));
  const Index inner = DenseSteps(y.shape())[axis];
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].elements() == 0) continue;
    const Index columns = parts[i].shape()[axis] * inner;
    const Index rows = parts[i].elements() / columns;
    kLaunch<kernels::Concat>(y.device(), Width::OfCells(rows, columns),
                             y.data() + starts[i] * inner, starts.back() * inner, parts[i].data(),
                             rows, columns);
  }
  return internal::WithGradientOfAll(y, parts, [=](const Tensor& dy, InputGradients& to) {
    for (std::size_t i = 0; i + 1 < starts.size(); ++i) {
      if (to.Wanted(i)) to.Add(i, Slice(dy, axis, starts[i], starts[i + 1]));
    }
  });
}

Tensor Stack(const std::vector<Tensor>& parts, int axis) {
  std::vector<Tensor> with_axis;
  for (const Tensor& part : parts) {
    const Shape& shape = part.shape();
    if (shape != parts.front().shape()) {
      Reject("Stack: the shapes differ: %s and %s", parts.front().shape().ToString(),
             shape.ToString());
    }
    if (axis < -shape.rank() - 1 || axis > shape.rank()) {
      Reject("Stack: there is no place %d among the axes of %s", axis, shape.ToString());
    }
    const int place = axis < 0 ? axis + shape.rank() + 1 : axis;
    if (part.padded() && place == 0) RefuseToMixPadding("Stack");
    Sizes sizes(shape.dims().begin(), shape.dims().end());
    sizes.insert(sizes.begin() + place, 1);
    with_axis.push_back(part.Reshape(Shape(sizes)));
  }
  return Concat(with_axis, axis);
}

Tensor Expand(const char* op, const Tensor& x, const Shape& shape, std::int64_t bucket) {
  if (x.shape() == shape && TensorAccess::Bucket(x) == bucket) return x;
  const Repetition repetition(op, x, shape, bucket);
  Sizes steps = DenseSteps(x.shape());
  steps.insert(steps.begin(), shape.dims().size() - steps.size(), 0);
  for (const int axis : repetition.axes) steps[axis] = 0;
  return WithGradient(
      Dense<kernels::Broadcast>(x, shape, steps, 0, bucket), {x},
      [=](const Tensor& dy, InputGradients& to) { to.Add(0, repetition.Undo(dy)); });
}

}  // namespace stepgraph

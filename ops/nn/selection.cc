#include "kernels/selection.h"

#include <algorithm>

#include "building_blocks.h"
#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/ops/layout.h"
#include "stepgraph/ops/reduce.h"
#include "tensors/tensor_access.h"

namespace stepgraph {
namespace {

Shape Without(const Shape& shape, int axis) {
  std::vector<Index> sizes(shape.dims().begin(), shape.dims().end());
  sizes.erase(sizes.begin() + axis);
  return Shape(sizes);
}

kernels::Picks Around(const Shape& shape, int axis, Index picks) {
  const auto before = static_cast<std::size_t>(axis);
  return {Shape(shape.dims().first(before)).elements(), shape[axis], picks,
          Shape(shape.dims().subspan(before + 1)).elements()};
}

Tensor PlacesOfBest(const char* op, const Tensor& x, int axis, std::int32_t sign) {
  RequireFloats(op, {&x});
  axis = AxisOf(op, x, axis);
  if (x.padded() && axis == 0) RefuseToMixPadding(op);
  const auto [outer, length, picks, inner] = Around(x.shape(), axis, 1);
  if (length == 0 || length > INT32_MAX) {
    Reject("%s: axis %d of %s must have from 1 to 2^31 - 1 elements", op, axis,
           x.shape().ToString());
  }
  const Tensor rows = Transpose(TensorAccess::View(x, {outer, length, inner}, 0));
  const Shape shape = Without(x.shape(), axis);
  const Tensor places = Tensor::Empty(x.device(), shape, DType::kInt64);
  LaunchOnRows<kernels::ArgMax>(x.device(), outer * inner, length, places.data<Index>(),
                                rows.data(), sign);
  return TensorAccess::View(places, shape, TensorAccess::Bucket(x));
}

}  // namespace

Tensor Gather(const Tensor& x, int axis, const Tensor& indices) {
  RequireFloats("Gather", {&x});
  const Device device = x.device();
  const bool wide = RequireIntegers("Gather", indices, device);
  axis = AxisOf("Gather", x, axis);
  if (x.padded() && axis == 0) RefuseToMixPadding("Gather");
  const Shape& shape = indices.shape();
  const bool has_axis = shape.rank() == x.shape().rank();
  if ((has_axis ? Without(shape, axis) : shape) != Without(x.shape(), axis)) {
    Reject("Gather: indices of %s must match %s in all but axis %d", shape.ToString(),
           x.shape().ToString(), axis);
  }
  // Along the first axis, a padded batch may look up its rows in a table.
  if (axis > 0 || !has_axis) RequireSamePadding("Gather", x, indices);
  const kernels::Picks p = Around(x.shape(), axis, has_axis ? shape[axis] : 1);
  const Tensor y = Tensor::Like(indices);
  const Tensor places = Tensor::Empty(device, shape, DType::kInt64);
  kLaunch<kernels::Gather>(device, Width::OfCells(p.outer, p.picks * p.inner), y.data(),
                           places.data<Index>(), x.data(), ArrayView(indices).data, wide, p);
  return WithGradient(y, {x}, [=](const Tensor& dy, InputGradients& to) {
    const InputGradients::Target dx = to.Into(0);
    // A GPU thread may walk a line if that is short, or if there are lines for all. Fixed point has
    // no such limit, but takes four times the memory of x.
    const Index most_picks = p.outer * p.inner >= 8192 ? 256 : 8;
    if (device.backend() == Backend::kCuda && p.picks > most_picks) {
      return AddToRows(dx, dx.tensor.elements(), places, dy);
    }
    if (!dx.add) Clear(dx.tensor);
    kLaunch<kernels::GatherBackward>(device, Width::OfRows(p.outer * p.inner, 1), dx.tensor.data(),
                                     dy.data(), places.data<Index>(), p);
  });
}

Tensor ArgMax(const Tensor& x, int axis) { return PlacesOfBest("ArgMax", x, axis, 1); }
Tensor ArgMin(const Tensor& x, int axis) { return PlacesOfBest("ArgMin", x, axis, -1); }
Tensor Max(const Tensor& x, int axis) { return Gather(x, axis, PlacesOfBest("Max", x, axis, 1)); }
Tensor Min(const Tensor& x, int axis) { return Gather(x, axis, PlacesOfBest("Min", x, axis, -1)); }

}  // namespace stepgraph

#include "stepgraph/ops/reduce.h"

#include <algorithm>
#include <numeric>

#include "building_blocks.h"
#include "kernels/reduce.h"
#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/ops/autodiff.h"
#include "tensors/tensor_access.h"

namespace stepgraph {
namespace {

constexpr LiveCount kOne{nullptr, 1};

Index Product(std::span<const Index> sizes) { return Shape(sizes).elements(); }

Tensor SumParts(const Tensor& x, const kernels::Columns& all, LiveCount rows, LiveCount divisor) {
  Tensor sums = Tensor::Empty(x.device(), {all.groups, all.parts, all.columns});
  const auto launch = [&](auto launcher, Width width) {
    launcher(x.device(), width, sums.data(), x.data(), all, rows, divisor);
  };
  if (all.columns == 1) {
    launch(kLaunch<kernels::SumLastAxis>, Width::OfRows(sums.elements(), all.PartLength()));
  } else if (all.parts == 1 && all.rows <= kernels::SumShortAxis::kMostRows) {
    launch(kLaunch<kernels::SumShortAxis>, Width::OfCells(all.groups, all.columns));
  } else {
    launch(kLaunch<kernels::SumAxis>, Width::OfColumns(all));
  }
  return sums;
}

// Sums the neighbouring axes from `begin` up to `end` of `sizes`, which are x's.
Tensor SumAxes(const Tensor& x, std::span<const Index> sizes, std::size_t begin, std::size_t end,
               LiveCount divisor) {
  const Index outer = Product(sizes.first(begin));
  const Index length = Product(sizes.subspan(begin, end - begin));
  const Index inner = Product(sizes.subspan(end));
  const kernels::Columns all = kernels::InParts(x.device(), length, inner, outer);
  const LiveCount rows = begin == 0 ? x.Live(inner) : LiveCount{nullptr, length};
  if (all.parts == 1) return SumParts(x, all, rows, divisor);
  return SumParts(SumParts(x, all, rows, kOne), {all.parts, inner, 1, outer}, {nullptr, all.parts},
                  divisor);
}

Tensor Reduce(const char* op, const Tensor& x, const std::vector<int>& axes, bool mean) {
  RequireFloats(op, {&x});
  std::vector<Index> sizes(x.shape().dims().begin(), x.shape().dims().end());
  std::vector<bool> reduced(sizes.size());
  Shape kept = x.shape();  // With a 1 for each reduced axis.
  Index count = 1;
  for (const int given : axes) {
    const int axis = AxisOf(op, x, given);
    Require(!reduced[axis], "%s: axis %d is given twice", op, axis);
    reduced[axis] = true;
    count *= sizes[axis];
    kept = kept.With(axis, 1);
  }
  if (axes.empty()) return x;
  const std::int64_t bucket = TensorAccess::Bucket(x);
  const bool over_padding = x.padded() && reduced[0];
  const LiveCount real_count =
      over_padding ? LiveCount{x.Live().rows, count / bucket} : LiveCount{nullptr, count};
  const LiveCount divisor = mean ? real_count : kOne;

  // Sums each run of neighbouring axes, from the last to the first. Only the final sum divides.
  Tensor y = x;
  for (std::size_t end = sizes.size(); end > 0;) {
    std::size_t begin = end;
    while (begin > 0 && reduced[begin - 1]) --begin;
    if (begin < end) {
      const auto before = static_cast<std::ptrdiff_t>(begin);
      const bool last = std::count(reduced.begin(), reduced.begin() + before, true) == 0;
      y = SumAxes(y, sizes, begin, end, last ? divisor : kOne);
      sizes.erase(sizes.begin() + before, sizes.begin() + static_cast<std::ptrdiff_t>(end));
      y = TensorAccess::View(y, Shape(sizes), begin > 0 ? bucket : 0);
    }
    end = begin > 0 ? begin - 1 : 0;
  }

  return WithGradient(y, {x}, [=, shape = x.shape()](const Tensor& dy, InputGradients& to) {
    // A sum over one row only divides, by a count that may be known only on the device.
    const Tensor share = mean ? SumParts(dy, {1, dy.elements(), 1}, kOne, divisor) : dy;
    to.Add(0, Expand(op, TensorAccess::View(share, kept, TensorAccess::Bucket(dy)), shape, bucket));
  });
}

std::vector<int> AllAxes(const Tensor& x) {
  std::vector<int> axes(x.shape().dims().size());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

}  // namespace

Tensor Sum(const Tensor& x, const std::vector<int>& axes) {
  return Reduce("Sum", x, axes, /*mean=*/false);
}
Tensor Mean(const Tensor& x, const std::vector<int>& axes) {
  return Reduce("Mean", x, axes, /*mean=*/true);
}
Tensor Sum(const Tensor& x) { return Sum(x, AllAxes(x)); }
Tensor Mean(const Tensor& x) { return Mean(x, AllAxes(x)); }

}  // namespace stepgraph

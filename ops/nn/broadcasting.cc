#include "kernels/broadcasting.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>

#include "building_blocks.h"
#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/ops/cast.h"
#include "stepgraph/ops/elementwise.h"
#include "stepgraph/ops/reduce.h"
#include "tensors/tensor_access.h"

namespace stepgraph {
namespace {

// Merges neighbouring axes that the same operands have, which lengthens the rows.
kernels::Broadcasting Merged(const Shape& shape, std::span<const Repetition> operands) {
  kernels::Broadcasting merged{};
  std::ranges::fill(merged.sizes, 1);
  int last = -1;
  std::uint64_t previous = 0;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    std::uint64_t has = 0;
    for (int i = 0; i < std::ssize(operands); ++i) {
      has |= std::ranges::count(operands[i].axes, axis) == 0 ? kernels::Broadcasting::Bit(i, 0) : 0;
    }
    if (last < 0 || has != previous) merged.has |= has << ++last;
    merged.sizes[last] *= shape[axis];
    previous = has;
  }
  merged.rows = shape.elements() > 0 ? shape.elements() / merged.sizes[0] : 0;
  return merged;
}

// Runs a kernel on tensors that broadcast. The result has no gradient yet.
template <std::size_t kCount>
struct Combined {
  template <typename Kernel>
  Combined(const char* op, Kernel /*kernel*/, const Tensor& first, const auto&... others) {
    (RequireFloats(op, {&first, &others}), ...);
    (RequireFloats(op, {&others}), ...);
    Shape shape = first.shape();
    ((shape = shape == others.shape()
                  ? shape
                  : Shape(CommonSizes(op, shape.dims(), others.shape().dims()))),
     ...);
    const std::int64_t bucket =
        std::max({TensorAccess::Bucket(first), TensorAccess::Bucket(others)...});
    of = {Repetition(op, first, shape, bucket), Repetition(op, others, shape, bucket)...};
    y = TensorAccess::View(Tensor::Empty(first.device(), shape), shape, bucket);
    const kernels::Broadcasting merged = Merged(shape, of);
    kLaunch<Kernel>(y.device(), Width::OfCells(merged.rows, merged.sizes[0]), y.data(),
                    first.data(), others.data()..., y.Live(), merged);
  }

  Tensor y;
  std::array<Repetition, kCount> of;
};

Tensor Choose(const char* op, auto kernel, const Tensor& a, const Tensor& b, bool greater) {
  const Combined<2> c(op, kernel, a, b);
  return WithGradient(c.y, {a, b}, [=, of = c.of](const Tensor& dy, InputGradients& to) {
    for (const std::size_t i : {0, 1}) {
      if (!to.Wanted(i)) continue;
      const bool a_first = greater == (i == 0);
      const Combined<3> share(op, kernels::MaximumBackward(), dy, a_first ? a : b, a_first ? b : a);
      to.Add(i, of[i].Undo(share.y));
    }
  });
}

}  // namespace

std::vector<Index> CommonSizes(const char* op, std::span<const Index> a, std::span<const Index> b) {
  const std::span<const Index> shorter = a.size() < b.size() ? a : b;
  const std::span<const Index> longer = a.size() < b.size() ? b : a;
  std::vector<Index> common(longer.begin(), longer.end());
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

Repetition::Repetition(const char* op, const Tensor& x, const Shape& shape, std::int64_t bucket)
    : original(x.shape()) {
  const int added = shape.rank() - original.rank();
  if (bucket > 0) {
    // An unpadded x must repeat along the batch: a first size equal to the bucket is a coincidence.
    const bool fits =
        x.padded() ? added == 0 && original[0] == shape[0] : added > 0 || original[0] == 1;
    if (!fits) RefuseToMixPadding(op);
  }
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const bool has = axis >= added && original[axis - added] == shape[axis] &&
                     (axis > 0 || x.padded() || bucket == 0);
    if (!has) axes.push_back(axis);
  }
}

Tensor Repetition::Undo(const Tensor& gradient) const {
  return axes.empty() ? gradient : Sum(gradient, axes).Reshape(original);
}

Tensor operator+(const Tensor& a, const Tensor& b) {
  const Combined<2> c("addition", kernels::Add(), a, b);
  return WithGradient(c.y, {a, b}, [of = c.of](const Tensor& dy, InputGradients& to) {
    if (to.Wanted(0)) to.Add(0, of[0].Undo(dy));
    if (to.Wanted(1)) to.Add(1, of[1].Undo(dy));
  });
}

Tensor operator-(const Tensor& a, const Tensor& b) {
  const Combined<2> c("subtraction", kernels::Subtract(), a, b);
  return WithGradient(c.y, {a, b}, [of = c.of](const Tensor& dy, InputGradients& to) {
    if (to.Wanted(0)) to.Add(0, of[0].Undo(dy));
    if (to.Wanted(1)) to.Add(1, -of[1].Undo(dy));
  });
}

Tensor operator*(const Tensor& a, const Tensor& b) {
  const Combined<2> c("multiplication", kernels::Multiply(), a, b);
  return WithGradient(c.y, {a, b}, [=, of = c.of](const Tensor& dy, InputGradients& to) {
    if (to.Wanted(0)) to.Add(0, of[0].Undo(dy * b));
    if (to.Wanted(1)) to.Add(1, of[1].Undo(dy * a));
  });
}

Tensor operator/(const Tensor& a, const Tensor& b) {
  const Combined<2> c("division", kernels::Divide(), a, b);
  return WithGradient(c.y, {a, b}, [b, c](const Tensor& dy, InputGradients& to) {
    const Tensor da = dy / b;
    if (to.Wanted(0)) to.Add(0, c.of[0].Undo(da));
    if (to.Wanted(1)) to.Add(1, -c.of[1].Undo(da * c.y));
  });
}

Tensor Maximum(const Tensor& a, const Tensor& b) {
  return Choose("Maximum", kernels::Maximum(), a, b, /*greater=*/true);
}
Tensor Minimum(const Tensor& a, const Tensor& b) {
  return Choose("Minimum", kernels::Minimum(), a, b, /*greater=*/false);
}

Tensor operator<(const Tensor& a, const Tensor& b) {
  return Combined<2>("comparison", kernels::IsLess(), a, b).y;
}
Tensor operator<=(const Tensor& a, const Tensor& b) {
  return Combined<2>("comparison", kernels::IsAtMost(), a, b).y;
}
Tensor Equal(const Tensor& a, const Tensor& b) {
  return Combined<2>("Equal", kernels::Equal(), a, b).y;
}

Tensor Where(const Tensor& condition, const Tensor& a, const Tensor& b) {
  const Tensor holds = Cast(condition.Detach(), DType::kFloat32);
  const Combined<3> c("Where", kernels::Where(), holds, a, b);
  return WithGradient(c.y, {a, b}, [holds, of = c.of](const Tensor& dy, InputGradients& to) {
    const Tensor zero = Full(dy.device(), {}, 0);
    if (to.Wanted(0)) to.Add(0, of[1].Undo(Where(holds, dy, zero)));
    if (to.Wanted(1)) to.Add(1, of[2].Undo(Where(holds, zero, dy)));
  });
}

}  // namespace stepgraph

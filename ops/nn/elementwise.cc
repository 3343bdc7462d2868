#include "stepgraph/ops/elementwise.h"

#include <algorithm>

#include "building_blocks.h"
#include "kernels/elementwise.h"
#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/ops/autodiff.h"
#include "tensors/tensor_access.h"

namespace stepgraph {
namespace {

// What a gradient needs, and so what stays in memory until the backward pass.
enum class Keep : std::uint8_t { kNothing, kInput, kOutput, kBoth };

template <typename Kernel>
Tensor Apply(const char* op, Keep keep, const Tensor& x, float p = 0, float q = 0) {
  RequireFloats(op, {&x});
  const Index n = x.elements();
  const Tensor y = Tensor::Like(x);
  kLaunch<Kernel>(x.device(), Width::OfMap(n), y.data(), x.data(), p, q, n, x.Live());
  const Tensor input = keep == Keep::kInput || keep == Keep::kBoth ? x : Tensor();
  const Tensor output = keep == Keep::kOutput || keep == Keep::kBoth ? y : Tensor();
  return WithGradient(y, {x}, [=](const Tensor& dy, InputGradients& to) {
    const auto kept = [&](const Tensor& tensor) { return (tensor.defined() ? tensor : dy).data(); };
    const Tensor dx = Tensor::Like(dy);
    kLaunch<typename Kernel::Backward>(dy.device(), Width::OfMap(n), dx.data(), dy.data(),
                                       kept(input), kept(output), p, q, n, dy.Live());
    to.Add(0, dx);
  });
}

// Runs a binary kernel. It keeps the broadcast operands and the result, which has no gradient yet.
template <typename Kernel>
struct Combined {
  Combined(const char* op, const Tensor& left, const Tensor& right) {
    RequireFloats(op, {&left, &right});
    const Shape shape(CommonSizes(op, left.shape().dims(), right.shape().dims()));
    const std::int64_t bucket = std::max(TensorAccess::Bucket(left), TensorAccess::Bucket(right));
    a = Expand(op, left, shape, bucket);
    b = Expand(op, right, shape, bucket);
    y = Tensor::Like(a);
    kLaunch<Kernel>(y.device(), Width::OfMap(y.elements()), y.data(), a.data(), b.data(),
                    y.elements(), y.Live());
  }

  Tensor a, b, y;
};

}  // namespace

Tensor operator+(const Tensor& a, const Tensor& b) {
  const Combined<kernels::Add> c("addition", a, b);
  return WithGradient(c.y, {c.a, c.b}, [](const Tensor& dy, InputGradients& to) {
    to.Add(0, dy);
    to.Add(1, dy);
  });
}

Tensor operator-(const Tensor& a, const Tensor& b) {
  const Combined<kernels::Subtract> c("subtraction", a, b);
  return WithGradient(c.y, {c.a, c.b}, [](const Tensor& dy, InputGradients& to) {
    to.Add(0, dy);
    if (to.Wanted(1)) to.Add(1, -dy);
  });
}

Tensor operator*(const Tensor& a, const Tensor& b) {
  const Combined<kernels::Multiply> c("multiplication", a, b);
  return WithGradient(c.y, {c.a, c.b}, [u = c.a, v = c.b](const Tensor& dy, InputGradients& to) {
    if (to.Wanted(0)) to.Add(0, dy * v);
    if (to.Wanted(1)) to.Add(1, dy * u);
  });
}

Tensor operator/(const Tensor& a, const Tensor& b) {
  const Combined<kernels::Divide> c("division", a, b);
  return WithGradient(c.y, {c.a, c.b}, [v = c.b, y = c.y](const Tensor& dy, InputGradients& to) {
    const Tensor da = dy / v;
    to.Add(0, da);
    if (to.Wanted(1)) to.Add(1, -(da * y));
  });
}

Tensor Affine(const Tensor& x, float factor, float offset) {
  return Apply<kernels::Affine>("Affine", Keep::kNothing, x, factor, offset);
}
Tensor operator/(float a, const Tensor& b) {
  return Apply<kernels::ScaledReciprocal>("division", Keep::kBoth, b, a);
}
Tensor Relu(const Tensor& x) { return Apply<kernels::Relu>("Relu", Keep::kOutput, x); }
Tensor Gelu(const Tensor& x) { return Apply<kernels::Gelu>("Gelu", Keep::kInput, x); }
Tensor Tanh(const Tensor& x) { return Apply<kernels::Tanh>("Tanh", Keep::kOutput, x); }
Tensor Sigmoid(const Tensor& x) { return Apply<kernels::Sigmoid>("Sigmoid", Keep::kOutput, x); }
Tensor Softplus(const Tensor& x) { return Apply<kernels::Softplus>("Softplus", Keep::kInput, x); }
Tensor Exp(const Tensor& x) { return Apply<kernels::Exp>("Exp", Keep::kOutput, x); }
Tensor Log(const Tensor& x) { return Apply<kernels::Log>("Log", Keep::kInput, x); }
Tensor Sqrt(const Tensor& x) { return Apply<kernels::Sqrt>("Sqrt", Keep::kOutput, x); }
Tensor Square(const Tensor& x) { return Apply<kernels::Square>("Square", Keep::kInput, x); }

Tensor Clamp(const Tensor& x, float least, float most) {
  Require(least <= most, "Clamp: the lower bound %g is not at most the upper, %g", least, most);
  return Apply<kernels::Clamp>("Clamp", Keep::kInput, x, least, most);
}

}  // namespace stepgraph

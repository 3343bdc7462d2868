#include "stepgraph/ops/elementwise.h"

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
    const Tensor dx = InPlaceOf(dy);
    kLaunch<typename Kernel::Backward>(dy.device(), Width::OfMap(n), dx.data(), dy.data(),
                                       kept(input), kept(output), p, q, n, dy.Live());
    to.Add(0, dx);
  });
}

}  // namespace

Tensor Full(Device device, const Shape& shape, float value) {
  Tensor y = Tensor::Empty(device, shape);
  kLaunch<kernels::Full>(device, Width::OfMap(y.elements()), y.data(), value, y.elements());
  return y;
}

Tensor FullLike(const Tensor& like, float value) {
  return TensorAccess::View(Full(like.device(), like.shape(), value), like.shape(),
                            TensorAccess::Bucket(like));
}

Tensor Affine(const Tensor& x, float factor, float offset) {
  return Apply<kernels::Affine>("Affine", Keep::kNothing, x, factor, offset);
}
Tensor operator/(const Tensor& a, float b) {
  return Apply<kernels::Quotient>("division", Keep::kNothing, a, b);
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
Tensor Abs(const Tensor& x) { return Apply<kernels::Abs>("Abs", Keep::kInput, x); }
Tensor Square(const Tensor& x) { return Apply<kernels::Square>("Square", Keep::kInput, x); }

Tensor Clamp(const Tensor& x, float least, float most) {
  Require(least <= most, "Clamp: the lower bound %g is not at most the upper, %g", least, most);
  return Apply<kernels::Clamp>("Clamp", Keep::kInput, x, least, most);
}

}  // namespace stepgraph

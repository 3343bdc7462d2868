#include "stepgraph/ops/elementwise.h"

#include <algorithm>

#include "broadcast.h"
#include "kernels/elementwise.h"
#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/ops/autodiff.h"
#include "tensors/tensor_access.h"

namespace stepgraph {
namespace {

using kernels::Function;

// What a gradient needs, and so what stays in memory until the backward pass.
enum class Keep : std::uint8_t { kNothing, kInput, kOutput, kBoth };

Tensor Apply(const char* op, Function function, Keep keep, const Tensor& x, float p = 0,
             float q = 0) {
  RequireFloats(op, {&x});
  const int code = static_cast<int>(function);
  const Index n = x.elements();
  const Tensor y = Tensor::Like(x);
  kLaunch<kernels::Unary>(x.device(), Width::OfMap(n), y.data(), x.data(), p, q, code, n, x.Live());
  const Tensor input = keep == Keep::kInput || keep == Keep::kBoth ? x : Tensor();
  const Tensor output = keep == Keep::kOutput || keep == Keep::kBoth ? y : Tensor();
  return WithGradient(y, {x}, [=](const Tensor& dy, InputGradients& to) {
    const auto kept = [&](const Tensor& tensor) { return (tensor.defined() ? tensor : dy).data(); };
    const Tensor dx = Tensor::Like(dy);
    kLaunch<kernels::UnaryBackward>(dy.device(), Width::OfMap(n), dx.data(), dy.data(), kept(input),
                                    kept(output), p, q, code, n, dy.Live());
    to.Add(0, dx);
  });
}

// The operands at their common shape, and the result, which has no gradient yet.
struct Combined {
  Combined(const char* op, char sign, const Tensor& left, const Tensor& right) {
    RequireFloats(op, {&left, &right});
    const Shape shape(CommonSizes(op, left.shape().dims(), right.shape().dims()));
    const std::int64_t bucket = std::max(TensorAccess::Bucket(left), TensorAccess::Bucket(right));
    a = Expand(op, left, shape, bucket);
    b = Expand(op, right, shape, bucket);
    y = Tensor::Like(a);
    kLaunch<kernels::Binary>(y.device(), Width::OfMap(y.elements()), y.data(), a.data(), b.data(),
                             sign, y.elements(), y.Live());
  }

  Tensor a, b, y;
};

}  // namespace

Tensor operator+(const Tensor& a, const Tensor& b) {
  const Combined sum("addition", '+', a, b);
  return WithGradient(sum.y, {sum.a, sum.b}, [](const Tensor& dy, InputGradients& to) {
    to.Add(0, dy);
    to.Add(1, dy);
  });
}

Tensor operator-(const Tensor& a, const Tensor& b) {
  const Combined difference("subtraction", '-', a, b);
  return WithGradient(difference.y, {difference.a, difference.b},
                      [](const Tensor& dy, InputGradients& to) {
                        to.Add(0, dy);
                        if (to.Wanted(1)) to.Add(1, -dy);
                      });
}

Tensor operator*(const Tensor& a, const Tensor& b) {
  const Combined product("multiplication", '*', a, b);
  return WithGradient(product.y, {product.a, product.b},
                      [u = product.a, v = product.b](const Tensor& dy, InputGradients& to) {
                        if (to.Wanted(0)) to.Add(0, dy * v);
                        if (to.Wanted(1)) to.Add(1, dy * u);
                      });
}

Tensor operator/(const Tensor& a, const Tensor& b) {
  const Combined ratio("division", '/', a, b);
  return WithGradient(ratio.y, {ratio.a, ratio.b},
                      [v = ratio.b, y = ratio.y](const Tensor& dy, InputGradients& to) {
                        const Tensor da = dy / v;
                        to.Add(0, da);
                        if (to.Wanted(1)) to.Add(1, -(da * y));
                      });
}

Tensor Affine(const Tensor& x, float factor, float offset) {
  return Apply("Affine", Function::kAffine, Keep::kNothing, x, factor, offset);
}
Tensor operator/(float a, const Tensor& b) {
  return Apply("division", Function::kOver, Keep::kBoth, b, a);
}
Tensor Relu(const Tensor& x) { return Apply("Relu", Function::kRelu, Keep::kOutput, x); }
Tensor Gelu(const Tensor& x) { return Apply("Gelu", Function::kGelu, Keep::kInput, x); }
Tensor Tanh(const Tensor& x) { return Apply("Tanh", Function::kTanh, Keep::kOutput, x); }
Tensor Sigmoid(const Tensor& x) { return Apply("Sigmoid", Function::kSigmoid, Keep::kOutput, x); }
Tensor Softplus(const Tensor& x) { return Apply("Softplus", Function::kSoftplus, Keep::kInput, x); }
Tensor Exp(const Tensor& x) { return Apply("Exp", Function::kExp, Keep::kOutput, x); }
Tensor Log(const Tensor& x) { return Apply("Log", Function::kLog, Keep::kInput, x); }
Tensor Sqrt(const Tensor& x) { return Apply("Sqrt", Function::kSqrt, Keep::kOutput, x); }
Tensor Square(const Tensor& x) { return Apply("Square", Function::kSquare, Keep::kInput, x); }

Tensor Clamp(const Tensor& x, float least, float most) {
  Require(least <= most, "Clamp: the lower bound %g is not at most the upper, %g", least, most);
  return Apply("Clamp", Function::kClamp, Keep::kInput, x, least, most);
}

}  // namespace stepgraph

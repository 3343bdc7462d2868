#pragma once

#include "stepgraph/internal/ops/exponential.h"

// Unary ops write zeros to the padding of a batch, forward and backward: a log(0)
// there would reach the weights' gradients.
namespace stepgraph::kernels {

STEPGRAPH_KERNEL void ZeroPadding(auto threads, float* y, Index real, Index n) {
  if (real < n) threads.Map(n - real, [](Index, float& out) { out = 0; }, y + real);
}

// The base of an op of one tensor. `Op` supplies y = Value(x) and dx = Gradient(dy, x, y). Its
// backward kernel is a struct too, not an alias, so that it has a name of its own.
template <typename Op, typename BackwardKernel>
struct Unary {  // NOLINT(bugprone-crtp-constructor-accessibility): it must stay an aggregate.
  using Backward = BackwardKernel;

  STEPGRAPH_KERNEL static void Run(auto threads, float* y, const float* x, float p, float q,
                                   Index n, LiveCount unpadded) {
    const Index real = unpadded.Load();
    const Op op{{p, q}};
    threads.Map(real, [=](Index, float& out, float in) { out = op.Value(in); }, y, x);
    ZeroPadding(threads, y, real, n);
  }

  float p, q;  // The op's constants, if it has any.
};

template <typename Op>
struct UnaryBackward {
  STEPGRAPH_KERNEL static void Run(auto threads, float* dx, const float* dy, const float* x,
                                   const float* y, float p, float q, Index n, LiveCount unpadded) {
    const Index real = unpadded.Load();
    const Op op{{p, q}};
    const auto each = [=](Index, float& out, float gradient, float in, float result) {
      out = op.Gradient(gradient, in, result);
    };
    threads.Map(real, each, dx, dy, x, y);
    ZeroPadding(threads, dx, real, n);
  }
};

// GELU's tanh approximation equals x * GeluFactor(x).
inline constexpr float kGeluLinear = 1.5957691216F;  // 2 * sqrt(2 / pi)
inline constexpr float kGeluCubic = kGeluLinear * 0.044715F;
STEPGRAPH_KERNEL float GeluFactor(float x) {
  return Logistic(x * (kGeluLinear + kGeluCubic * x * x));
}

struct Affine : Unary<Affine, struct AffineBackward> {
  STEPGRAPH_KERNEL float Value(float x) const { return x * p + q; }
  STEPGRAPH_KERNEL float Gradient(float dy, float, float) const { return dy * p; }
};
struct AffineBackward : UnaryBackward<Affine> {};

struct Clamp : Unary<Clamp, struct ClampBackward> {
  STEPGRAPH_KERNEL float Value(float x) const { return x < p ? p : (x > q ? q : x); }
  STEPGRAPH_KERNEL float Gradient(float dy, float x, float) const {
    return x >= p && x <= q ? dy : 0;
  }
};
struct ClampBackward : UnaryBackward<Clamp> {};

struct Exp : Unary<Exp, struct ExpBackward> {
  STEPGRAPH_KERNEL static float Value(float x) { return ExpOf(x); }
  STEPGRAPH_KERNEL static float Gradient(float dy, float, float y) { return dy * y; }
};
struct ExpBackward : UnaryBackward<Exp> {};

struct Gelu : Unary<Gelu, struct GeluBackward> {
  STEPGRAPH_KERNEL static float Value(float x) { return x * GeluFactor(x); }
  STEPGRAPH_KERNEL static float Gradient(float dy, float x, float) {
    const float f = GeluFactor(x);
    return dy * (f + x * f * (1 - f) * (kGeluLinear + 3 * kGeluCubic * x * x));
  }
};
struct GeluBackward : UnaryBackward<Gelu> {};

struct Log : Unary<Log, struct LogBackward> {
  STEPGRAPH_KERNEL static float Value(float x) { return logf(x); }
  STEPGRAPH_KERNEL static float Gradient(float dy, float x, float) { return dy / x; }
};
struct LogBackward : UnaryBackward<Log> {};

struct Quotient : Unary<Quotient, struct QuotientBackward> {
  STEPGRAPH_KERNEL float Value(float x) const { return x / p; }
  STEPGRAPH_KERNEL float Gradient(float dy, float, float) const { return dy / p; }
};
struct QuotientBackward : UnaryBackward<Quotient> {};

struct Relu : Unary<Relu, struct ReluBackward> {
  STEPGRAPH_KERNEL static float Value(float x) { return x < 0 ? 0 : x; }
  STEPGRAPH_KERNEL static float Gradient(float dy, float, float y) { return y <= 0 ? 0 : dy; }
};
struct ReluBackward : UnaryBackward<Relu> {};

struct ScaledReciprocal : Unary<ScaledReciprocal, struct ScaledReciprocalBackward> {
  STEPGRAPH_KERNEL float Value(float x) const { return p / x; }
  STEPGRAPH_KERNEL static float Gradient(float dy, float x, float y) { return -dy * y / x; }
};
struct ScaledReciprocalBackward : UnaryBackward<ScaledReciprocal> {};

struct Sigmoid : Unary<Sigmoid, struct SigmoidBackward> {
  STEPGRAPH_KERNEL static float Value(float x) { return Logistic(x); }
  STEPGRAPH_KERNEL static float Gradient(float dy, float, float y) { return dy * y * (1 - y); }
};
struct SigmoidBackward : UnaryBackward<Sigmoid> {};

// For x from 0 to 1, as the series of 2 * atanh(x / (2 + x)).
STEPGRAPH_KERNEL float LogOfOnePlus(float x) {
  const float s = x / (2 + x);
  const float t = s * s;
  const float tail = 2.F / 9 + t * (2.F / 11 + t * (2.F / 13));
  return s * (2 + t * (2.F / 3 + t * (2.F / 5 + t * (2.F / 7 + t * tail))));
}

struct Softplus : Unary<Softplus, struct SoftplusBackward> {
  STEPGRAPH_KERNEL static float Value(float x) {
    return (x < 0 ? 0 : x) + LogOfOnePlus(ExpOfNegative(-fabsf(x)));
  }
  STEPGRAPH_KERNEL static float Gradient(float dy, float x, float) { return dy * Logistic(x); }
};
struct SoftplusBackward : UnaryBackward<Softplus> {};

struct Sqrt : Unary<Sqrt, struct SqrtBackward> {
  STEPGRAPH_KERNEL static float Value(float x) { return sqrtf(x); }
  STEPGRAPH_KERNEL static float Gradient(float dy, float, float y) { return dy / (2 * y); }
};
struct SqrtBackward : UnaryBackward<Sqrt> {};

struct Square : Unary<Square, struct SquareBackward> {
  STEPGRAPH_KERNEL static float Value(float x) { return x * x; }
  STEPGRAPH_KERNEL static float Gradient(float dy, float x, float) { return dy * 2 * x; }
};
struct SquareBackward : UnaryBackward<Square> {};

struct Tanh : Unary<Tanh, struct TanhBackward> {
  STEPGRAPH_KERNEL static float Value(float x) { return TanhOf(x); }
  STEPGRAPH_KERNEL static float Gradient(float dy, float, float y) { return dy * (1 - y * y); }
};
struct TanhBackward : UnaryBackward<Tanh> {};

struct Abs : Unary<Abs, struct AbsBackward> {
  STEPGRAPH_KERNEL static float Value(float x) { return fabsf(x); }
  STEPGRAPH_KERNEL static float Gradient(float dy, float x, float) {
    return x > 0 ? dy : (x < 0 ? -dy : 0);
  }
};
struct AbsBackward : UnaryBackward<Abs> {};

struct Full {
  STEPGRAPH_KERNEL static void Run(auto threads, float* y, float value, Index n) {
    threads.Map(n, [=](Index, float& out) { out = value; }, y);
  }
};

// sum = a * *factor + b. `sum` may be `b`. A null `factor` counts as 1, and a null `b` as 0.
struct ScaleAndAdd {
  STEPGRAPH_KERNEL static void Run(auto threads, float* sum, const float* a, const float* factor,
                                   const float* b, Index n) {
    const float by = factor != nullptr ? *factor : 1;
    if (b == nullptr) {
      threads.Map(n, [=](Index, float& to, float x) { to = x * by; }, sum, a);
    } else {
      threads.Map(n, [=](Index, float& to, float x, float y) { to = x * by + y; }, sum, a, b);
    }
  }
};

}  // namespace stepgraph::kernels

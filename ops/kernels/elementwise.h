#pragma once

#include "stepgraph/internal/ops/kernel.h"

// Padding is written as zero in both directions, since log(0) or 0 / 0 there would reach the
// weights.
namespace stepgraph::kernels {

enum class Function : std::uint8_t {
  kAffine,
  kClamp,
  kExp,
  kGelu,
  kLog,
  kOver,
  kRelu,
  kSigmoid,
  kSoftplus,
  kSqrt,
  kSquare,
  kTanh,
};

STEPGRAPH_KERNEL float Logistic(float x) { return 1 / (1 + expf(-x)); }

// GELU's tanh form is x * Logistic(u), for this u.
inline constexpr float kGeluLinear = 1.5957691216F;  // 2 * sqrt(2 / pi)
inline constexpr float kGeluCubic = kGeluLinear * 0.044715F;
STEPGRAPH_KERNEL float GeluGate(float x) {
  return Logistic(x * (kGeluLinear + kGeluCubic * x * x));
}

// Calls use(value, backward) with the function's value(x), and with backward(dy, x, y). `p` and `q`
// are its constants.
template <typename Use>
STEPGRAPH_KERNEL void WithFunction(Function function, float p, float q, Use use) {
  switch (function) {
    case Function::kAffine:
      return use([=](float x) { return x * p + q; },
                 [=](float dy, float, float) { return dy * p; });
    case Function::kClamp:
      return use([=](float x) { return x < p ? p : (x > q ? q : x); },
                 [=](float dy, float x, float) { return x >= p && x <= q ? dy : 0; });
    case Function::kExp:
      return use([](float x) { return expf(x); }, [](float dy, float, float y) { return dy * y; });
    case Function::kGelu:
      return use([](float x) { return x * GeluGate(x); },
                 [](float dy, float x, float) {
                   const float gate = GeluGate(x);
                   return dy *
                          (gate + x * gate * (1 - gate) * (kGeluLinear + 3 * kGeluCubic * x * x));
                 });
    case Function::kLog:
      return use([](float x) { return logf(x); }, [](float dy, float x, float) { return dy / x; });
    case Function::kOver:
      return use([=](float x) { return p / x; },
                 [](float dy, float x, float y) { return -dy * y / x; });
    case Function::kRelu:
      return use([](float x) { return x < 0 ? 0 : x; },
                 [](float dy, float, float y) { return y > 0 ? dy : 0; });
    case Function::kSigmoid:
      return use([](float x) { return Logistic(x); },
                 [](float dy, float, float y) { return dy * y * (1 - y); });
    case Function::kSoftplus:
      return use([](float x) { return (x < 0 ? 0 : x) + log1pf(expf(-fabsf(x))); },
                 [](float dy, float x, float) { return dy * Logistic(x); });
    case Function::kSqrt:
      return use([](float x) { return sqrtf(x); },
                 [](float dy, float, float y) { return dy / (2 * y); });
    case Function::kSquare:
      return use([](float x) { return x * x; },
                 [](float dy, float x, float) { return dy * 2 * x; });
    case Function::kTanh:
      return use([](float x) { return tanhf(x); },
                 [](float dy, float, float y) { return dy * (1 - y * y); });
  }
}

// The function is passed as an int, so that the audit compares it.
struct Unary {
  static constexpr const char* kName = "Unary";
  template <typename Threads>
  STEPGRAPH_KERNEL static void Run(Threads threads, float* y, const float* x, float p, float q,
                                   int function, Index n, LiveCount live) {
    const Index real = live.Load();
    WithFunction(static_cast<Function>(function), p, q, [=](auto value, auto /*backward*/) {
      threads.Map(n, [=](Index i, float& out, float in) { out = i < real ? value(in) : 0; }, y, x);
    });
  }
};

struct UnaryBackward {
  static constexpr const char* kName = "UnaryBackward";
  template <typename Threads>
  STEPGRAPH_KERNEL static void Run(Threads threads, float* dx, const float* dy, const float* x,
                                   const float* y, float p, float q, int function, Index n,
                                   LiveCount live) {
    const Index real = live.Load();
    WithFunction(static_cast<Function>(function), p, q, [=](auto /*value*/, auto backward) {
      const auto each = [=](Index i, float& out, float gradient, float in, float result) {
        out = i < real ? backward(gradient, in, result) : 0;
      };
      threads.Map(n, each, dx, dy, x, y);
    });
  }
};

// `sign` is one of + - * /.
struct Binary {
  static constexpr const char* kName = "Binary";
  template <typename Threads>
  STEPGRAPH_KERNEL static void Run(Threads threads, float* y, const float* a, const float* b,
                                   int sign, Index n, LiveCount live) {
    const Index real = live.Load();
    const auto map = [=](auto f) {
      threads.Map(
          n, [=](Index i, float& out, float u, float v) { out = i < real ? f(u, v) : 0; }, y, a, b);
    };
    if (sign == '+') return map([](float u, float v) { return u + v; });
    if (sign == '-') return map([](float u, float v) { return u - v; });
    if (sign == '*') return map([](float u, float v) { return u * v; });
    map([](float u, float v) { return u / v; });
  }
};

}  // namespace stepgraph::kernels

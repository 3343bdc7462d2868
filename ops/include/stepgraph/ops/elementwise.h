#pragma once

#include "stepgraph/ops/tensor.h"

namespace stepgraph {

// Float32 constants. Unlike Tensor::FromHost, they may be made inside a step.
Tensor Full(Device device, const Shape& shape, float value);
Tensor FullLike(const Tensor& like, float value);  // With its padding too.

// These broadcast as NumPy's do. A graph freezes a float; for one that changes, use a live scalar.
Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator-(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor operator/(const Tensor& a, const Tensor& b);

// If either is NaN, so is the result. Equals share the gradient.
Tensor Maximum(const Tensor& a, const Tensor& b);
Tensor Minimum(const Tensor& a, const Tensor& b);

// Comparisons give a float32 1 or 0, and no gradient.
Tensor Equal(const Tensor& a, const Tensor& b);
Tensor operator<(const Tensor& a, const Tensor& b);
Tensor operator<=(const Tensor& a, const Tensor& b);
inline Tensor operator>(const Tensor& a, const Tensor& b) { return b < a; }
inline Tensor operator>=(const Tensor& a, const Tensor& b) { return b <= a; }
inline Tensor operator<(const Tensor& a, float b) { return a < Full(a.device(), {}, b); }
inline Tensor operator<=(const Tensor& a, float b) { return a <= Full(a.device(), {}, b); }
inline Tensor operator>(const Tensor& a, float b) { return a > Full(a.device(), {}, b); }
inline Tensor operator>=(const Tensor& a, float b) { return a >= Full(a.device(), {}, b); }

// `a` where the condition, of any dtype, is not 0, and otherwise `b`. All three broadcast.
Tensor Where(const Tensor& condition, const Tensor& a, const Tensor& b);
inline Tensor Where(const Tensor& condition, const Tensor& a, float b) {
  return Where(condition, a, Full(a.device(), {}, b));
}

// x * factor + offset
Tensor Affine(const Tensor& x, float factor, float offset);
inline Tensor operator-(const Tensor& x) { return Affine(x, -1, 0); }
inline Tensor operator+(const Tensor& a, float b) { return Affine(a, 1, b); }
inline Tensor operator+(float a, const Tensor& b) { return Affine(b, 1, a); }
inline Tensor operator-(const Tensor& a, float b) { return Affine(a, 1, -b); }
inline Tensor operator-(float a, const Tensor& b) { return Affine(b, -1, a); }
inline Tensor operator*(const Tensor& a, float b) { return Affine(a, b, 0); }
inline Tensor operator*(float a, const Tensor& b) { return Affine(b, a, 0); }
Tensor operator/(const Tensor& a, float b);
Tensor operator/(float a, const Tensor& b);
inline Tensor operator*(const Tensor& a, LiveScalar b) {
  return a * Tensor(DeviceArray(b.address(), {}));
}

Tensor Relu(const Tensor& x);
Tensor Gelu(const Tensor& x);  // The tanh approximation.
Tensor Tanh(const Tensor& x);
Tensor Sigmoid(const Tensor& x);
Tensor Softplus(const Tensor& x);
Tensor Exp(const Tensor& x);
Tensor Log(const Tensor& x);
Tensor Sqrt(const Tensor& x);
Tensor Abs(const Tensor& x);
Tensor Square(const Tensor& x);
// Either bound may be infinite.
Tensor Clamp(const Tensor& x, float least, float most);

}  // namespace stepgraph

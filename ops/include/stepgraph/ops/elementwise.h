#pragma once

/// @file
/// Arithmetic, comparisons and activations, element by element.

#include "stepgraph/ops/tensor.h"

namespace stepgraph {

/// A float32 constant. Unlike Tensor::FromHost, it may be made inside a step.
Tensor Full(Device device, const Shape& shape, float value);
/// The same, with the shape and the padding of `like`.
Tensor FullLike(const Tensor& like, float value);

/// @{
/// Arithmetic, which broadcasts as NumPy's does.
Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator-(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor operator/(const Tensor& a, const Tensor& b);
/// @}

/// The larger of each pair. If either is NaN, so is the result. Equals share the gradient.
Tensor Maximum(const Tensor& a, const Tensor& b);
/// The smaller, likewise.
Tensor Minimum(const Tensor& a, const Tensor& b);

/// @{
/// Comparisons give a float32 1 or 0, and no gradient.
Tensor Equal(const Tensor& a, const Tensor& b);
Tensor operator<(const Tensor& a, const Tensor& b);
Tensor operator<=(const Tensor& a, const Tensor& b);
inline Tensor operator>(const Tensor& a, const Tensor& b) { return b < a; }
inline Tensor operator>=(const Tensor& a, const Tensor& b) { return b <= a; }
inline Tensor operator<(const Tensor& a, float b) { return a < Full(a.device(), {}, b); }
inline Tensor operator<=(const Tensor& a, float b) { return a <= Full(a.device(), {}, b); }
inline Tensor operator>(const Tensor& a, float b) { return a > Full(a.device(), {}, b); }
inline Tensor operator>=(const Tensor& a, float b) { return a >= Full(a.device(), {}, b); }
/// @}

/// `a` where the condition, of any dtype, is not 0, and otherwise `b`. All three broadcast.
Tensor Where(const Tensor& condition, const Tensor& a, const Tensor& b);
/// The same, with a constant for `b`.
inline Tensor Where(const Tensor& condition, const Tensor& a, float b) {
  return Where(condition, a, Full(a.device(), {}, b));
}

/// `x * factor + offset`.
Tensor Affine(const Tensor& x, float factor, float offset);
/// @{
/// Arithmetic with a number. A graph freezes it, so for one that changes, use a live scalar.
inline Tensor operator-(const Tensor& x) { return Affine(x, -1, 0); }
inline Tensor operator+(const Tensor& a, float b) { return Affine(a, 1, b); }
inline Tensor operator+(float a, const Tensor& b) { return Affine(b, 1, a); }
inline Tensor operator-(const Tensor& a, float b) { return Affine(a, 1, -b); }
inline Tensor operator-(float a, const Tensor& b) { return Affine(b, -1, a); }
inline Tensor operator*(const Tensor& a, float b) { return Affine(a, b, 0); }
inline Tensor operator*(float a, const Tensor& b) { return Affine(b, a, 0); }
Tensor operator/(const Tensor& a, float b);
Tensor operator/(float a, const Tensor& b);
/// @}
/// Multiplies by a number that may change on every step.
inline Tensor operator*(const Tensor& a, LiveScalar b) {
  return a * Tensor(DeviceArray(b.address(), {}));
}

/// `max(x, 0)`.
Tensor Relu(const Tensor& x);
/// GELU, in its tanh approximation.
Tensor Gelu(const Tensor& x);
/// The hyperbolic tangent.
Tensor Tanh(const Tensor& x);
/// `1 / (1 + exp(-x))`.
Tensor Sigmoid(const Tensor& x);
/// `log(1 + exp(x))`.
Tensor Softplus(const Tensor& x);
/// The exponential.
Tensor Exp(const Tensor& x);
/// The natural logarithm.
Tensor Log(const Tensor& x);
/// The square root.
Tensor Sqrt(const Tensor& x);
/// The absolute value.
Tensor Abs(const Tensor& x);
/// `x * x`.
Tensor Square(const Tensor& x);
/// Keeps each element between two bounds, either of which may be infinite.
Tensor Clamp(const Tensor& x, float least, float most);

}  // namespace stepgraph

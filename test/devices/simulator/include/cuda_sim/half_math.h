#pragma once

// The functions of half types that the toolkit's headers define only for nvcc. Each is worked out
// in a wider type, and rounded once.

#include <cmath>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the names are CUDA's.

#define CUDA_SIM_HALF_FUNCTION(Half, Pair, name, of_x) \
  inline Half h##name(Half value) {                    \
    const float x = static_cast<float>(value);         \
    return Half(of_x);                                 \
  }                                                    \
  inline Pair h2##name(Pair pair) { return {h##name(pair.x), h##name(pair.y)}; }

#define CUDA_SIM_HALF_MATH(Half, Pair)                                              \
  CUDA_SIM_HALF_FUNCTION(Half, Pair, ceil, std::ceil(x))                            \
  CUDA_SIM_HALF_FUNCTION(Half, Pair, cos, std::cos(x))                              \
  CUDA_SIM_HALF_FUNCTION(Half, Pair, exp, std::exp(x))                              \
  CUDA_SIM_HALF_FUNCTION(Half, Pair, exp2, std::exp2(x))                            \
  CUDA_SIM_HALF_FUNCTION(Half, Pair, floor, std::floor(x))                          \
  CUDA_SIM_HALF_FUNCTION(Half, Pair, log, std::log(x))                              \
  CUDA_SIM_HALF_FUNCTION(Half, Pair, log2, std::log2(x))                            \
  CUDA_SIM_HALF_FUNCTION(Half, Pair, rcp, 1 / x)                                    \
  CUDA_SIM_HALF_FUNCTION(Half, Pair, rint, std::nearbyint(x))                       \
  CUDA_SIM_HALF_FUNCTION(Half, Pair, rsqrt, 1 / std::sqrt(x))                       \
  CUDA_SIM_HALF_FUNCTION(Half, Pair, sin, std::sin(x))                              \
  CUDA_SIM_HALF_FUNCTION(Half, Pair, sqrt, std::sqrt(x))                            \
  CUDA_SIM_HALF_FUNCTION(Half, Pair, tanh, std::tanh(x))                            \
  CUDA_SIM_HALF_FUNCTION(Half, Pair, trunc, std::trunc(x))                          \
  inline Half __hfma(Half a, Half b, Half c) {                                      \
    const auto wide = [](Half value) { return double{static_cast<float>(value)}; }; \
    return Half(wide(a) * wide(b) + wide(c));                                       \
  }                                                                                 \
  inline Pair __hfma2(Pair a, Pair b, Pair c) {                                     \
    return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};                          \
  }

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

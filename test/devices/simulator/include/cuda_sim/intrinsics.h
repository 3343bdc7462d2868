#pragma once

// The arithmetic and the loads that only device code has. The fast forms are as exact as the plain.

// NOLINTBEGIN(modernize-deprecated-headers): for the global names, which nvcc provides unasked.
#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
// NOLINTEND(modernize-deprecated-headers)

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "cuda_sim/device.h"

namespace cuda_sim {

// As the device converts: NaN gives 0, and what is out of range gives the nearest end.
template <typename Integer>
Integer Saturated(double whole) {
  using Limits = std::numeric_limits<Integer>;
  if (isnan(whole)) return 0;
  if (whole >= static_cast<double>(Limits::max())) return Limits::max();
  return whole <= static_cast<double>(Limits::min()) ? Limits::min() : static_cast<Integer>(whole);
}

}  // namespace cuda_sim

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the names are CUDA's.

// glibc declares these names for itself, and exports none of them.
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __tanhf tanhf
#define __sincosf sincosf

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float normcdff(float x) { return erfcf(-x / sqrtf(2)) / 2; }
inline float fdividef(float a, float b) { return a / b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return x > 0 ? fminf(x, 1) : 0; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __frsqrt_rn(float x) { return static_cast<float>(rsqrt(x)); }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }

// The second parameter is less specialised than std::min's, so `using namespace std` still works.
template <typename A, typename B>
  requires std::is_arithmetic_v<std::common_type_t<A, B>>
constexpr std::common_type_t<A, B> min(A a, B b) {
  const std::common_type_t<A, B> x = a, y = b;
  return y < x || x != x ? y : x;  // NOLINT(misc-redundant-expression): a NaN loses.
}
template <typename A, typename B>
  requires std::is_arithmetic_v<std::common_type_t<A, B>>
constexpr std::common_type_t<A, B> max(A a, B b) {
  const std::common_type_t<A, B> x = a, y = b;
  return y > x || x != x ? y : x;  // NOLINT(misc-redundant-expression)
}

inline int __popc(unsigned x) { return std::popcount(x); }
inline int __popcll(unsigned long long x) { return std::popcount(x); }
inline int __clz(int x) { return std::countl_zero(static_cast<unsigned>(x)); }
inline int __clzll(long long x) { return std::countl_zero(static_cast<std::uint64_t>(x)); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __mul24(int a, int b) {
  return static_cast<int>(std::int64_t{a << 8 >> 8} * (b << 8 >> 8));
}
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xFFFFFF) * (b & 0xFFFFFF); }
inline int __mulhi(int a, int b) { return static_cast<int>(std::int64_t{a} * b >> 32); }
inline unsigned __umulhi(unsigned a, unsigned b) { return std::uint64_t{a} * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<__uint128_t>(a) * b >> 64;
}
inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int i = 0; i < 32; ++i) reversed |= (x >> i & 1) << (31 - i);
  return reversed;
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) {
  return (std::uint64_t{high} << 32 | low) << (by % 32) >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
  return (std::uint64_t{high} << 32 | low) >> (by % 32);
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
  const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
  unsigned chosen = 0;
  for (int i = 0; i < 4; ++i) chosen |= (bytes >> (choices >> 4 * i & 7) * 8 & 0xFF) << 8 * i;
  return chosen;
}

inline int __float_as_int(float x) { return std::bit_cast<int>(x); }
inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
inline float __int_as_float(int x) { return std::bit_cast<float>(x); }
inline float __uint_as_float(unsigned x) { return std::bit_cast<float>(x); }
inline long long __double_as_longlong(double x) { return std::bit_cast<long long>(x); }
inline double __longlong_as_double(long long x) { return std::bit_cast<double>(x); }
inline float __int2float_rn(int x) { return static_cast<float>(x); }
inline float __uint2float_rn(unsigned x) { return static_cast<float>(x); }
inline float __double2float_rn(double x) { return static_cast<float>(x); }

#define CUDA_SIM_ROUND(name, Integer)                                                       \
  inline Integer name##_rn(double x) { return cuda_sim::Saturated<Integer>(nearbyint(x)); } \
  inline Integer name##_rz(double x) { return cuda_sim::Saturated<Integer>(trunc(x)); }     \
  inline Integer name##_rd(double x) { return cuda_sim::Saturated<Integer>(floor(x)); }     \
  inline Integer name##_ru(double x) { return cuda_sim::Saturated<Integer>(ceil(x)); }
CUDA_SIM_ROUND(__float2int, int)
CUDA_SIM_ROUND(__float2uint, unsigned)
CUDA_SIM_ROUND(__float2ll, long long)
CUDA_SIM_ROUND(__double2int, int)
#undef CUDA_SIM_ROUND

// There are no caches to give hints to.
#define CUDA_SIM_LOAD(name)  \
  template <typename T>      \
  T name(const T* address) { \
    return *address;         \
  }
#define CUDA_SIM_STORE(name)                             \
  template <typename T>                                  \
  void name(T* address, std::type_identity_t<T> value) { \
    *address = value;                                    \
  }
CUDA_SIM_LOAD(__ldg)
CUDA_SIM_LOAD(__ldca)
CUDA_SIM_LOAD(__ldcg)
CUDA_SIM_LOAD(__ldcs)
CUDA_SIM_LOAD(__ldcv)
CUDA_SIM_LOAD(__ldlu)
CUDA_SIM_STORE(__stcg)
CUDA_SIM_STORE(__stcs)
CUDA_SIM_STORE(__stwb)
CUDA_SIM_STORE(__stwt)
#undef CUDA_SIM_LOAD
#undef CUDA_SIM_STORE

inline long long clock64() { return cuda_sim::ReadDeviceClock(); }
inline void __nanosleep(unsigned /*nanoseconds*/) {}
[[noreturn]] inline void __trap() { cuda_sim::Trap(); }

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

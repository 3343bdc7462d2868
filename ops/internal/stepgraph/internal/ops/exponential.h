#pragma once

#include <bit>
#include <cstdint>

#include "stepgraph/internal/ops/kernel.h"

// exp and tanh for kernels, good to 4 ulp. On the CPU they are plain arithmetic, which a vectorised
// loop keeps in its registers. A call to glibc's vector forms takes several times as long.
namespace stepgraph::kernels {

#ifdef __CUDA_ARCH__

STEPGRAPH_KERNEL float ExpOf(float x) { return expf(x); }
STEPGRAPH_KERNEL float ExpOfNegative(float x) { return expf(x); }
STEPGRAPH_KERNEL float TanhOf(float x) { return tanhf(x); }

#else

// exp(x) = (1 + fraction) * 2^exponent, for x within ±104.
struct SplitExp {
  STEPGRAPH_KERNEL explicit SplitExp(float x) {
    constexpr float kRounder = 0x1.8p23F;  // Adding it leaves an integer in the low bits.
    constexpr float kLn2High = 0x1.62e4p-1F;
    constexpr float kLn2Low = 0x1.7f7d1cp-20F;
    const float shifted = x * 0x1.715476p0F + kRounder;
    const float whole = shifted - kRounder;
    const float r = x - whole * kLn2High - whole * kLn2Low;
    // Taylor's series, in pairs of terms, which need not wait for each other.
    const float square = r * r;
    const float tail = (1.F / 24 + r * (1.F / 120)) + square * (1.F / 720 + r * (1.F / 5040));
    fraction = (r + square * (0.5F + r * (1.F / 6))) + square * square * tail;
    exponent = static_cast<std::int32_t>(std::bit_cast<std::uint32_t>(shifted) -
                                         std::bit_cast<std::uint32_t>(kRounder));
  }

  STEPGRAPH_KERNEL static float PowerOfTwo(std::int32_t n) {
    return std::bit_cast<float>((static_cast<std::uint32_t>(n) + 127) << 23);
  }

  float fraction;
  std::int32_t exponent;
};

STEPGRAPH_KERNEL float ExpOf(float x) {
  const SplitExp split(Lesser(Greater(x, -104.F), 89.F));  // A NaN passes both.
  // In two factors, so that the result overflows and underflows as it should.
  const std::int32_t half = split.exponent >> 1;
  return (1 + split.fraction) * SplitExp::PowerOfTwo(half) *
         SplitExp::PowerOfTwo(split.exponent - half);
}

// The same for x up to 88, where it cannot overflow, as in a softmax. Below x = -87.6 it is 0.
STEPGRAPH_KERNEL float ExpOfNegative(float x) {
  const SplitExp split(x);
  const float scale = SplitExp::PowerOfTwo(split.exponent);
  return x < -87.6F ? 0 : split.fraction * scale + scale;
}

STEPGRAPH_KERNEL float TanhOf(float x) {
  const SplitExp split(2 * Lesser(fabsf(x), 10.F));
  const float scale = SplitExp::PowerOfTwo(split.exponent);
  const float less_one = split.fraction * scale + (scale - 1);  // Precise also for a tiny x.
  return copysignf(less_one / (less_one + 2), x);
}

#endif

STEPGRAPH_KERNEL float Logistic(float x) {
  const float result = 1 / (1 + ExpOfNegative(-x));
  return x < -88 ? 0 : result;
}

}  // namespace stepgraph::kernels

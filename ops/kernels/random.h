#pragma once

#include <numbers>

#include "stepgraph/internal/ops/kernel.h"

namespace stepgraph::kernels {

// Elements 4 * block to 4 * block + 3 of an array of n, accessed as one vector where possible.
struct alignas(16) Four {
  STEPGRAPH_KERNEL static Four Load(const float* array, Index block, Index n) {
    const float* first = array + 4 * block;
    if (Whole(first, block, n)) return *reinterpret_cast<const Four*>(first);
    const Index left = n - 4 * block;
    return {first[0], left > 1 ? first[1] : 0, left > 2 ? first[2] : 0, left > 3 ? first[3] : 0};
  }

  STEPGRAPH_KERNEL void Store(float* array, Index block, Index n) const {
    float* first = array + 4 * block;
    if (Whole(first, block, n)) {
      *reinterpret_cast<Four*>(first) = *this;
      return;
    }
    const Index left = n - 4 * block;
    first[0] = x;
    if (left > 1) first[1] = y;
    if (left > 2) first[2] = z;
    if (left > 3) first[3] = w;
  }

  STEPGRAPH_KERNEL static bool Whole(const float* first, Index block, Index n) {
    return 4 * block + 4 <= n && reinterpret_cast<std::uintptr_t>(first) % sizeof(Four) == 0;
  }

  float x, y, z, w;
};

STEPGRAPH_KERNEL Four Uniform(Words bits) {
  return {UnitInterval(bits.at[0]), UnitInterval(bits.at[1]), UnitInterval(bits.at[2]),
          UnitInterval(bits.at[3])};
}

// CUDA's sinf and cosf need a local array for huge angles, and these do not.
#ifdef __CUDA_ARCH__
STEPGRAPH_KERNEL float SinPi(float x) { return sinpif(x); }
STEPGRAPH_KERNEL float CosPi(float x) { return cospif(x); }
#else
STEPGRAPH_KERNEL float SinPi(float x) { return sinf(std::numbers::pi_v<float> * x); }
STEPGRAPH_KERNEL float CosPi(float x) { return cosf(std::numbers::pi_v<float> * x); }
#endif

// Box and Muller's transform.
STEPGRAPH_KERNEL Four Normal(Four uniform) {
  const auto radius = [](float u) { return sqrtf(-2 * logf(1 - u)); };
  const float first = radius(uniform.x);
  const float second = radius(uniform.z);
  return {first * CosPi(2 * uniform.y), first * SinPi(2 * uniform.y), second * CosPi(2 * uniform.w),
          second * SinPi(2 * uniform.w)};
}

struct Draw {
  STEPGRAPH_KERNEL static void Run(auto threads, float* y, Index n, float offset, float scale,
                                   bool normal, const RandomPosition* position, std::uint64_t op) {
    threads.ForEach((n + 3) / 4, [=](Index block) {
      const Four uniform = Uniform(threads.Bits({position, op}, block));
      const Four d = normal ? Normal(uniform) : uniform;
      Four{offset + scale * d.x, offset + scale * d.y, offset + scale * d.z, offset + scale * d.w}
          .Store(y, block, n);
    });
  }

  static void OnCpu(float* y, Index n, float offset, float scale, bool normal,
                    const RandomPosition* position, std::uint64_t op);
};

struct Dropout {
  STEPGRAPH_KERNEL static void Run(auto threads, float* y, const float* x, Index n,
                                   float probability, const RandomPosition* position,
                                   std::uint64_t op) {
    const float scale = probability < 1 ? 1 / (1 - probability) : 0;
    threads.ForEach((n + 3) / 4, [=](Index block) {
      const auto keep = [=](float value, float draw) {
        return value * (draw >= probability ? scale : 0);
      };
      const Four d = Uniform(threads.Bits({position, op}, block));
      const Four v = Four::Load(x, block, n);
      Four{keep(v.x, d.x), keep(v.y, d.y), keep(v.z, d.z), keep(v.w, d.w)}.Store(y, block, n);
    });
  }

  static void OnCpu(float* y, const float* x, Index n, float probability,
                    const RandomPosition* position, std::uint64_t op);
};

// It draws the same random numbers again, so no mask is stored.
struct DropoutBackward : Dropout {};

}  // namespace stepgraph::kernels

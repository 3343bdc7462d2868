#pragma once

/// @file
/// Functions for use inside CUDA kernels.

#include <cuda_runtime.h>

#include <cstdint>

// The rest of cuRAND's device API takes seconds to compile, and a counter needs no state.
#include <curand_philox4x32_x.h>

#include "stepgraph/engine/live.h"

namespace stepgraph::cuda {

/// Where this thread starts in a grid-stride loop.
__device__ inline std::int64_t ThreadIndex() {
  return std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}
/// The stride of a grid-stride loop.
__device__ inline std::int64_t ThreadCount() { return std::int64_t{gridDim.x} * blockDim.x; }

/// The random bits of elements 4 * block to 4 * block + 3, from cuRAND's Philox4x32-10.
__device__ inline uint4 RandomBits(Random random, std::uint64_t block) {
  const auto low = [](std::uint64_t value) { return static_cast<unsigned>(value); };
  const auto high = [](std::uint64_t value) { return static_cast<unsigned>(value >> 32); };
  const Random::Input input = random.ForBlock(block);
  return curand_Philox4x32_10(uint4{low(input.counter_low), high(input.counter_low),
                                    low(input.counter_high), high(input.counter_high)},
                              uint2{low(input.key), high(input.key)});
}

}  // namespace stepgraph::cuda

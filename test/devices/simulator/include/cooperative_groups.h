#pragma once

// Stands in for the toolkit's header, with its blocks, its tiles of a warp, and `reduce`.

#include <functional>

#include "cuda_sim/warp.h"

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.
namespace cooperative_groups {

struct thread_block {
  static void sync() { __syncthreads(); }
  static unsigned thread_rank() {
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  }
  static unsigned num_threads() { return blockDim.x * blockDim.y * blockDim.z; }
  static unsigned size() { return num_threads(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
};

template <unsigned kSize, typename Parent = void>
struct thread_block_tile {
  static_assert(kSize <= 32, "the simulator lacks tiles that are larger than a warp");

  static unsigned mask() { return (~0U >> (32 - kSize)) << cuda_sim::FirstLane(kSize); }
  static void sync() { __syncwarp(mask()); }
  static unsigned thread_rank() { return cuda_sim::Lane() % kSize; }
  static constexpr unsigned num_threads() { return kSize; }
  static constexpr unsigned size() { return kSize; }
  static unsigned meta_group_rank() { return thread_block::thread_rank() / kSize; }
  static unsigned meta_group_size() { return (thread_block::size() + kSize - 1) / kSize; }

  static auto shfl(auto value, int lane) { return __shfl_sync(mask(), value, lane, kSize); }
  static auto shfl_up(auto value, int by) { return __shfl_up_sync(mask(), value, by, kSize); }
  static auto shfl_down(auto value, int by) { return __shfl_down_sync(mask(), value, by, kSize); }
  static auto shfl_xor(auto value, int flip) { return __shfl_xor_sync(mask(), value, flip, kSize); }
  static int any(int yes) { return __any_sync(mask(), yes); }
  static int all(int yes) { return __all_sync(mask(), yes); }
  static unsigned ballot(int yes) {
    return __ballot_sync(mask(), yes) >> cuda_sim::FirstLane(kSize);
  }
};

inline thread_block this_thread_block() { return {}; }
void sync(const auto& group) { group.sync(); }

template <unsigned kSize>
thread_block_tile<kSize> tiled_partition(const thread_block& /*block*/) {
  return {};
}

using std::plus;
// Unlike std::less and std::greater, these two return the chosen value, and not a bool.
template <typename T>
struct less {
  T operator()(T a, T b) const { return b < a ? b : a; }
};
template <typename T>
struct greater {
  T operator()(T a, T b) const { return a < b ? b : a; }
};

template <unsigned kSize, typename T, typename Combine>
T reduce(const thread_block_tile<kSize>& tile, T value, Combine combine) {
  return cuda_sim::ReduceWarp(tile.mask(), value, combine);
}

}  // namespace cooperative_groups
// NOLINTEND(readability-identifier-naming)

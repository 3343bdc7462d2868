#pragma once

// Barriers, shuffles and votes.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <functional>
#include <source_location>

#include "cuda_sim/device.h"

namespace cuda_sim {

template <typename T>
std::uint64_t ToBits(const T& value) {
  static_assert(sizeof(T) <= sizeof(std::uint64_t), "a shuffle moves at most eight bytes");
  std::uint64_t bits = 0;
  std::memcpy(&bits, static_cast<const void*>(&value), sizeof(T));
  return bits;
}

template <typename T>
T FromBits(std::uint64_t bits) {
  T value;
  std::memcpy(static_cast<void*>(&value), &bits, sizeof(T));
  return value;
}

// A lane whose source lies outside `first` to `last` keeps its own value.
template <typename T>
T Shuffle(unsigned mask, T value, std::int64_t source, int first, int last) {
  const std::int64_t lane = source >= first && source <= last ? source : Lane();
  return FromBits<T>(Exchange(mask, ToBits(value)).offered[lane]);
}

// The first and last lanes of this lane's part of the warp.
inline int FirstLane(int width) { return Lane() & -width; }
inline int LastLane(int width) { return Lane() | (width - 1); }

inline unsigned LanesOffering(const WarpValues& values, std::uint64_t bits) {
  unsigned lanes = 0;
  for (int i = 0; i < 32; ++i) lanes |= values.offered[i] == bits ? 1U << i : 0;
  return lanes & values.lanes;
}

template <typename T, typename Combine>
T ReduceWarp(unsigned mask, T value, Combine combine) {
  const WarpValues& values = Exchange(mask, ToBits(value));
  T result = FromBits<T>(values.offered[std::countr_zero(values.lanes)]);
  for (unsigned rest = values.lanes & (values.lanes - 1); rest != 0; rest &= rest - 1) {
    result = combine(result, FromBits<T>(values.offered[std::countr_zero(rest)]));
  }
  return result;
}

}  // namespace cuda_sim

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the names are CUDA's.

inline constexpr int warpSize = 32;

inline void __syncthreads() { cuda_sim::BlockBarrier(); }
inline int __syncthreads_count(int yes) { return cuda_sim::BlockBarrier(yes != 0).yes; }
inline int __syncthreads_or(int yes) { return __syncthreads_count(yes) > 0 ? 1 : 0; }
inline int __syncthreads_and(int yes) { return __syncthreads_count(yes == 0) == 0 ? 1 : 0; }
inline void __syncwarp(unsigned mask = ~0U) { cuda_sim::Exchange(mask, 0); }

// Memory is never reordered here.
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}

template <typename T>
T __shfl_sync(unsigned mask, T value, int lane, int width = warpSize) {
  return cuda_sim::Shuffle(mask, value, cuda_sim::FirstLane(width) + (lane & (width - 1)), 0, 31);
}
template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned by, int width = warpSize) {
  return cuda_sim::Shuffle(mask, value, cuda_sim::Lane() - std::int64_t{by},
                           cuda_sim::FirstLane(width), 31);
}
template <typename T>
T __shfl_down_sync(unsigned mask, T value, unsigned by, int width = warpSize) {
  return cuda_sim::Shuffle(mask, value, cuda_sim::Lane() + std::int64_t{by}, 0,
                           cuda_sim::LastLane(width));
}
// It may read from an earlier part of the warp, but not from a later one.
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = warpSize) {
  return cuda_sim::Shuffle(mask, value, cuda_sim::Lane() ^ flip, 0, cuda_sim::LastLane(width));
}

inline unsigned __activemask(std::source_location where = std::source_location::current()) {
  return cuda_sim::ConvergedLanes(where.line());
}
inline unsigned __ballot_sync(unsigned mask, int yes) {
  return cuda_sim::LanesOffering(cuda_sim::Exchange(mask, yes != 0 ? 1 : 0), 1);
}
inline int __any_sync(unsigned mask, int yes) { return __ballot_sync(mask, yes) != 0 ? 1 : 0; }
inline int __all_sync(unsigned mask, int yes) { return __ballot_sync(mask, yes == 0) == 0 ? 1 : 0; }

template <typename T>
unsigned __match_any_sync(unsigned mask, T value) {
  const std::uint64_t bits = cuda_sim::ToBits(value);
  return cuda_sim::LanesOffering(cuda_sim::Exchange(mask, bits), bits);
}
template <typename T>
unsigned __match_all_sync(unsigned mask, T value, int* all_equal) {
  const std::uint64_t bits = cuda_sim::ToBits(value);
  const cuda_sim::WarpValues& values = cuda_sim::Exchange(mask, bits);
  *all_equal = cuda_sim::LanesOffering(values, bits) == values.lanes ? 1 : 0;
  return *all_equal != 0 ? mask : 0;
}
inline int __uni_sync(unsigned mask, int yes) {
  int all_equal = 0;
  __match_all_sync(mask, yes != 0, &all_equal);
  return all_equal;
}

template <typename T>
T __reduce_add_sync(unsigned mask, T value) {
  return cuda_sim::ReduceWarp(mask, value, std::plus());
}
template <typename T>
T __reduce_min_sync(unsigned mask, T value) {
  return cuda_sim::ReduceWarp(mask, value, [](T a, T b) { return std::min(a, b); });
}
template <typename T>
T __reduce_max_sync(unsigned mask, T value) {
  return cuda_sim::ReduceWarp(mask, value, [](T a, T b) { return std::max(a, b); });
}
inline unsigned __reduce_and_sync(unsigned mask, unsigned value) {
  return cuda_sim::ReduceWarp(mask, value, std::bit_and());
}
inline unsigned __reduce_or_sync(unsigned mask, unsigned value) {
  return cuda_sim::ReduceWarp(mask, value, std::bit_or());
}
inline unsigned __reduce_xor_sync(unsigned mask, unsigned value) {
  return cuda_sim::ReduceWarp(mask, value, std::bit_xor());
}

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

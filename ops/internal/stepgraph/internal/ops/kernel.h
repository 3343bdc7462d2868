#pragma once

#include <cmath>
#include <cstdint>

#include "stepgraph/engine/live.h"
#include "stepgraph/engine/stream.h"
#include "stepgraph/ops/tensor.h"

// A kernel is written once, for both back ends, as
//
//   struct Scale {
//     static constexpr const char* kName = "Scale";
//     template <typename Threads>
//     STEPGRAPH_KERNEL static void Run(Threads threads, float* y, const float* x, Index n, float
//     by) {
//       threads.Map(n, [=](Index, float& y, float x) { y = x * by; }, y, x);
//     }
//   };
//
// `Threads` is CpuThreads or CudaThreads, which spread the loops over their hardware:
//
//   ForEach(n, f)                     f(i)
//   Map(n, f, arrays...)              f(i, array[i]...), 16 bytes at a time
//   ForEachRow(rows, length, f)       f(row, team); a team has For, Sum, Max and leader
//   ForEachCell(rows, columns, f)     f(row, cells), where cells.For(g) calls g(column); what f
//   does
//                                     besides is repeated for each column on CUDA, but not on the
//                                     CPU
//   SumColumns(rows, columns, parts, value, store)
//                                     cuts the rows into parts of equal length, rounded up, and
//                                     calls store(part, column, sum of value(row, column) over the
//                                     part)
//   SumAll(n, f)                      the sum of f(i), known to every thread
//   Bits(random, block)               four random words
//   Advance(count, arrivals)          counts one more, and tells every thread the count
//
// Every sum has a fixed order. Arguments are plain numbers and pointers, so that the audit can name
// one that changes.

#ifdef __CUDACC__
#define STEPGRAPH_KERNEL __device__ __forceinline__
#else
#define STEPGRAPH_KERNEL inline
#endif

namespace stepgraph::kernels {

using Index = std::int64_t;

inline constexpr Index kBlockThreads = 256;
inline constexpr Index kMaxBlocks = 4096;
// On CUDA, a longer row than this gets a warp, and a shorter one a thread.
inline constexpr Index kShortRow = 32;

struct Words {
  std::uint32_t at[4];  // NOLINT(modernize-avoid-c-arrays): std::array is not for device code.
};

// Labels or indices of either width.
struct Integers {
  STEPGRAPH_KERNEL Index operator[](Index i) const {
    return wide ? static_cast<const std::int64_t*>(data)[i]
                : static_cast<const std::int32_t*>(data)[i];
  }
  const void* data;
  bool wide;
};

// How many CUDA threads a kernel can use. Any number gives the right result.
struct Width {
  static Width OfEach(Index n) { return {n}; }
  static Width OfMap(Index n) { return {(n + 3) / 4}; }
  static Width OfRows(Index rows, Index length) { return {length > kShortRow ? rows * 32 : rows}; }
  static Width OfColumns(Index columns, Index parts) {
    return {parts * ((columns + 31) / 32) * kBlockThreads};
  }
  static Width OneBlock() { return {kBlockThreads}; }

  Index blocks() const {
    const Index wanted = (threads + kBlockThreads - 1) / kBlockThreads;
    return wanted < 1 ? 1 : (wanted < kMaxBlocks ? wanted : kMaxBlocks);
  }

  Index threads;
};

// Into how many parts to cut a long sum: enough to fill a GPU, and few enough to add up quickly.
inline Index PartsFor(Index rows) {
  const Index parts = rows / 256;
  return parts < 1 ? 1 : (parts < 256 ? parts : 256);
}

// Queues a kernel on a CUDA stream, given the address of each argument. STEPGRAPH_CUDA_KERNEL
// instantiates it, so host code can launch a kernel without being compiled by nvcc.
template <typename Kernel>
struct OnCuda {
  static void Launch(const Stream& stream, const char* name, Width width, void** arguments);
};

}  // namespace stepgraph::kernels

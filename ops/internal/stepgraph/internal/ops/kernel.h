#pragma once

#include <cmath>
#include <cstdint>

#include "stepgraph/engine/live.h"
#include "stepgraph/engine/stream.h"
#include "stepgraph/ops/tensor.h"

// A kernel is written once, for both back ends, as a struct in this namespace:
//
//   struct Scale {
//     STEPGRAPH_KERNEL static void Run(auto threads, float* y, const float* x, Index n, float by) {
//       threads.Map(n, [=](Index i, float& out, float in) { out = in * by; }, y, x);
//     }
//   };
//
// kLaunch<Scale> (launch.h) queues it, and a line in cuda/portable.cu compiles it for CUDA. Reports
// and profilers show the struct's name. Pass settings that may change as plain numbers or pointers,
// so that the audit can name the one that did. Run is called once on the CPU, but by every thread
// on CUDA, so it writes memory only in these loops or where threads.leader() is true:
//
//   ForEach(n, f)                  Calls f(i) for each i below n.
//   Map(n, f, arrays...)           Calls f(i, arrays[i]...), with vector loads and stores.
//   ForEachRow(rows, length, f)    Calls f(row, team). A team is the threads that share the row,
//                                  and has For(n, g), Sum(n, g), Max(n, g) and leader().
//   ForEachCell(rows, columns, f)  Calls f(row, cells), in which cells.For(g) calls g(column). The
//                                  rest of f runs once a row on the CPU, but once a cell on CUDA.
//   SumColumns(rows, columns, parts, value, store)
//                                  Cuts the rows into parts, and calls store(part, column, sum)
//                                  with the sum of value(row, column) over each part.
//   SumAll(n, f)                   Returns the sum of f(i) to every thread.
//   Bits(random, block)            Returns the random words of four consecutive elements.
//   Advance(count, arrivals)       Adds one to *count, and returns the result to every thread.
//   Barrier()                      Lets the threads of a CUDA block see each other's writes.
//
// Every sum has a fixed order, so results repeat. A LiveCount, usually named `unpadded`, says how
// much of a padded batch is real. It is read on the device, so one graph serves a whole bucket.

#ifdef __CUDACC__
#define STEPGRAPH_KERNEL __device__ __forceinline__
#else
#define STEPGRAPH_KERNEL inline
#endif

namespace stepgraph::kernels {

using Index = std::int64_t;

inline constexpr Index kBlockThreads = 256;
inline constexpr Index kMaxBlocks = 4096;
// On CUDA, the team of a row longer than this is a warp. That of any other is one thread.
inline constexpr Index kShortRow = 32;

struct Words {
  std::uint32_t at[4];  // NOLINT(modernize-avoid-c-arrays): std::array is not for device code.
};

// Labels or indices: int64 if `wide`, and otherwise int32.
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

// Into how many parts to cut a long sum, which run side by side and are added up afterwards.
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

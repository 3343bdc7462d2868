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
// kLaunch<Scale> (launch.h) queues it, and a line in cuda/kernels.cu compiles it for CUDA. Reports
// and profilers show the struct's name. Pass settings that may change as plain numbers or pointers,
// so that the audit can name the one that did. Run is called once on the CPU, but by every thread
// on CUDA, so it writes memory only in these loops or where threads.leader() is true. The launch
// names the Width that goes with its loop.
//
//   ForEach(n, f)                  Calls f(i) for each i below n.
//   Map(n, f, arrays...)           Calls f(i, arrays[i]...).
//   InPacks(n, f)                  Calls f(lanes) for groups of neighbouring elements.
//   ForEachCell(rows, columns, f)  Calls f(row, cells), and cells has Map(f, arrays...), InPacks(f)
//                                  and the hint Expect. The rest of f may run many times for a row.
//   ForEachRow(rows, f)            Calls f(row, team). The team shares the row, and has leader(),
//                                  Map(n, f, arrays...), likewise Sum and Max, and SumOfExps(n, x).
//   SumColumns(columns, value, store, arrays...)
//                                  Calls store(part, column, sum) with each part's sum of
//                                  value(part, row, column, elements of the arrays...).
//   SumAll(n, f)                   Returns the sum of f(i) to every thread.
//   Bits(random, block)            Returns the random words of four consecutive elements.
//   Advance(count, arrivals)       Adds one to *count, and returns the result to every thread.
//   Barrier()                      Lets the threads of a CUDA block see each other's writes.
//
// The arrays that a loop is given move as vectors, and are written back unless they are const. A
// sum is of floats or Pairs. Lanes are for values that stay in registers over an inner loop: they
// have Load(row), Store(row, pack), Repeat(value), Each(f), Map(f, arrays...) and an index `first`.
//
// Every sum has a fixed order, so results repeat. A LiveCount, usually named `unpadded`, says how
// much of a padded batch is real. It is read on the device, so one graph serves a whole bucket.
//
// Where these loops are too slow, the struct also declares a body for one back end, with the same
// arguments: OnCpu(...) in cpu/, or OnCuda(Device, ...) in cuda/, which makes its own launches. Run
// stays as the reference that the tests hold those against.

#ifdef __CUDACC__
#define STEPGRAPH_KERNEL __device__ __forceinline__
#else
#define STEPGRAPH_KERNEL inline
#endif

namespace stepgraph::kernels {

using Index = std::int64_t;

template <typename T>
STEPGRAPH_HOST_DEVICE constexpr T Lesser(T a, T b) {
  return b < a ? b : a;
}
template <typename T>
STEPGRAPH_HOST_DEVICE constexpr T Greater(T a, T b) {
  return b > a ? b : a;
}
STEPGRAPH_HOST_DEVICE constexpr Index DivideUp(Index n, Index by) { return (n + by - 1) / by; }

// Neighbouring elements, in registers. Only the CPU has more than four.
template <typename T, int kCount>
struct alignas(Lesser<std::size_t>(sizeof(T) * kCount, kCount > 4 ? 64 : 16)) Pack {
  STEPGRAPH_KERNEL T& operator[](int i) { return at[i]; }
  STEPGRAPH_KERNEL T operator[](int i) const { return at[i]; }
  T at[kCount];  // NOLINT(modernize-avoid-c-arrays): std::array is not for device code.
};

using Words = Pack<std::uint32_t, 4>;

// Two sums that are taken in one pass.
struct Pair {
  STEPGRAPH_KERNEL Pair operator+(Pair other) const {
    return {first + other.first, second + other.second};
  }
  float first, second;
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

// What ForEachRow goes over. If the rows are few and long, LaunchOnRows gives each to several CUDA
// blocks. Those cannot wait for each other, so the kernel is launched once for each reduction of a
// row, and then a last time to write. A pass leaves its blocks' results in `partial`.
struct Rows {
  static constexpr Index kMostReductions = 2;

  Index count, length;
  Pair* partial = nullptr;  // [count, kMostReductions, blocks of a row]
  Index pass = kMostReductions;
};

// What SumColumns goes over: `groups` matrices of [rows, columns], each cut into `parts` by rows.
struct Columns {
  STEPGRAPH_HOST_DEVICE Index PartLength() const { return DivideUp(rows, parts); }
  // Parts are numbered through all groups. The last ones of a group may be short, or empty.
  STEPGRAPH_KERNEL Index Top(Index part) const {
    if (parts == 1) return part * rows;
    return part / parts * rows + Lesser(part % parts * PartLength(), rows);
  }
  STEPGRAPH_KERNEL Index Height(Index part) const {
    if (parts == 1) return rows;
    return Greater<Index>(0, Lesser(PartLength(), rows - part % parts * PartLength()));
  }

  Index rows, columns, parts;
  Index groups = 1;
};

// Which loop a kernel runs, and over how much. nn/launch_shape.cc makes a grid of it.
struct Width {
  enum class Loop : std::uint8_t { kEach, kCells, kRows, kRowsInOneBlock, kColumns };

  static Width OfEach(Index n) { return {Loop::kEach, 1, n}; }
  static Width OfMap(Index n) { return OfEach(DivideUp(n, 4)); }  // For InPacks too.
  static Width OfCells(Index rows, Index columns) { return {Loop::kCells, rows, columns}; }
  static Width OfRows(Index rows, Index length) { return {Loop::kRows, rows, length}; }
  static Width OfColumns(const Columns& all) {
    return {Loop::kColumns, all.PartLength(), all.columns, all.groups * all.parts};
  }
  // Any loop but SumColumns may run in it, ForEachRow with rows of `length`.
  static Width OneBlock(Index length = 1) { return {Loop::kRowsInOneBlock, 1, length}; }

  Loop loop;
  Index rows, columns;
  Index parts = 1;
};

// Queues a kernel on a CUDA stream, given the address of each argument. STEPGRAPH_CUDA_KERNEL
// instantiates it, so host code can launch a kernel without being compiled by nvcc.
template <typename Kernel>
struct OnCuda {
  static void Launch(const Stream& stream, const char* name, Width width, void** arguments);
};

}  // namespace stepgraph::kernels

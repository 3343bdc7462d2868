#pragma once

#include <cstdint>
#include <tuple>
#include <type_traits>

#include "stepgraph/cuda/kernel.cuh"
#include "stepgraph/cuda/launch.h"
#include "stepgraph/internal/ops/kernel.h"

namespace stepgraph::kernels {

// Shared memory, a float for each thread of the block. Code that uses it must end with a barrier.
static __device__ float* SharedFloats() {
  __shared__ float floats[kBlockThreads];  // NOLINT(modernize-avoid-c-arrays)
  return floats;
}

// The threads that share a row of ForEachRow: one thread, or one warp.
class CudaTeam {
 public:
  STEPGRAPH_KERNEL explicit CudaTeam(int size)
      : size_(size), lane_(static_cast<int>(threadIdx.x) & (size - 1)) {}

  STEPGRAPH_KERNEL bool leader() const { return lane_ == 0; }

  // Element i always goes to the same thread, so a later loop may read what an earlier one wrote.
  STEPGRAPH_KERNEL void For(Index n, auto f) const {
    for (Index i = lane_; i < n; i += size_) f(i);
  }

  STEPGRAPH_KERNEL float Sum(Index n, auto f) const {
    float sum = 0;
    For(n, [&](Index i) { sum += f(i); });
    for (int flip = size_ / 2; flip > 0; flip /= 2) sum += __shfl_xor_sync(~0U, sum, flip);
    return sum;
  }

  STEPGRAPH_KERNEL float Max(Index n, auto f) const {
    float most = -INFINITY;
    For(n, [&](Index i) { most = fmaxf(most, f(i)); });
    for (int flip = size_ / 2; flip > 0; flip /= 2) {
      most = fmaxf(most, __shfl_xor_sync(~0U, most, flip));
    }
    return most;
  }

 private:
  int size_;
  int lane_;
};

// This thread's one column of a row.
struct CudaCell {
  STEPGRAPH_KERNEL void For(auto f) const { f(column); }
  Index column;
};

// See kernel.h. Every thread of the grid must make the same calls.
struct CudaThreads {
  STEPGRAPH_KERNEL static bool leader() { return cuda::ThreadIndex() == 0; }

  // This is enough in a grid of one block, or between SumColumns calls over the same tiles.
  STEPGRAPH_KERNEL static void Barrier() { __syncthreads(); }

  STEPGRAPH_KERNEL static void ForEach(Index n, auto f) {
    for (Index i = cuda::ThreadIndex(); i < n; i += cuda::ThreadCount()) f(i);
  }

  template <typename... Floats>
  STEPGRAPH_KERNEL static void Map(Index n, auto f, Floats*... arrays) {
    const bool aligned = (reinterpret_cast<std::uintptr_t>(arrays) | ...) % sizeof(float4) == 0;
    const Index quads = aligned ? n / 4 : 0;
    ForEach(quads, [&](Index quad) { MapQuad(quad * 4, f, Quad<Floats>(arrays + quad * 4)...); });
    ForEach(n - quads * 4, [&](Index i) { f(quads * 4 + i, arrays[quads * 4 + i]...); });
  }

  STEPGRAPH_KERNEL static void ForEachRow(Index rows, Index length, auto f) {
    const int shift = length > kShortRow ? 5 : 0;
    const CudaTeam team(1 << shift);
    for (Index row = cuda::ThreadIndex() >> shift; row < rows;
         row += cuda::ThreadCount() >> shift) {
      f(row, team);
    }
  }

  STEPGRAPH_KERNEL static void ForEachCell(Index rows, Index columns, auto f) {
    ForEach(rows * columns, [&](Index i) { f(i / columns, CudaCell{i % columns}); });
  }

  // A block takes a tile: up to 32 neighbouring columns of one part, so that its reads coalesce.
  STEPGRAPH_KERNEL static void SumColumns(Index rows, Index columns, Index parts, auto value,
                                          auto store) {
    unsigned width = 1;
    while (width < 32 && width < columns) width *= 2;
    const Index length = parts > 0 ? (rows + parts - 1) / parts : 0;
    const Index tiles = (columns + 31) / 32;
    for (Index tile = blockIdx.x; tile < parts * tiles; tile += gridDim.x) {
      const Index part = tile / tiles;
      const Index column = tile % tiles * 32 + threadIdx.x % width;
      float sum = 0;
      const Index end = (part + 1) * length < rows ? (part + 1) * length : rows;
      for (Index row = part * length + threadIdx.x / width; row < end && column < columns;
           row += kBlockThreads / width) {
        sum += value(row, column);
      }
      sum = SumOverBlock(sum, width);
      if (threadIdx.x < width && column < columns) store(part, column, sum);
    }
  }

  // Every block computes the whole sum, so keep n small.
  STEPGRAPH_KERNEL static float SumAll(Index n, auto f) {
    float sum = 0;
    for (Index i = threadIdx.x; i < n; i += kBlockThreads) sum += f(i);
    return SumOverBlock(sum, 1);
  }

  STEPGRAPH_KERNEL static Words Bits(Random random, Index block) {
    const uint4 bits = cuda::RandomBits(random, static_cast<std::uint64_t>(block));
    return {{bits.x, bits.y, bits.z, bits.w}};
  }

  // Returns *count + 1 to every thread. Blocks cannot wait for each other, so the last of them to
  // have read the count stores the new one. *arrivals is zero between kernels.
  STEPGRAPH_KERNEL static Index Advance(Index* count, unsigned* arrivals) {
    const Index next = *static_cast<volatile Index*>(count) + 1;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0 && atomicAdd(arrivals, 1U) == gridDim.x - 1) {
      __threadfence();
      *arrivals = 0;
      *count = next;
    }
    return next;
  }

 private:
  // Four elements in registers. The compiler drops the load of an array that is only written.
  template <typename Float>
  struct Quad {
    STEPGRAPH_KERNEL explicit Quad(Float* address)
        : address(address), value(*reinterpret_cast<const float4*>(address)) {}
    STEPGRAPH_KERNEL void Store() const {
      if constexpr (!std::is_const_v<Float>) *reinterpret_cast<float4*>(address) = value;
    }
    Float* address;
    float4 value;
  };

  template <typename... Quads>
  STEPGRAPH_KERNEL static void MapQuad(Index first, auto f, Quads... quads) {
    f(first, quads.value.x...);
    f(first + 1, quads.value.y...);
    f(first + 2, quads.value.z...);
    f(first + 3, quads.value.w...);
    (quads.Store(), ...);
  }

  // Sums over the threads whose indices are equal modulo `width`, a power of two up to 32.
  STEPGRAPH_KERNEL static float SumOverBlock(float sum, unsigned width) {
    for (unsigned flip = 16; flip >= width; flip /= 2) {
      sum += __shfl_xor_sync(~0U, sum, static_cast<int>(flip));
    }
    float* shared = SharedFloats();
    shared[threadIdx.x] = sum;
    __syncthreads();
    sum = 0;
    for (unsigned i = threadIdx.x % width; i < kBlockThreads; i += 32) sum += shared[i];
    __syncthreads();
    return sum;
  }
};

// This launch bound allows 80 registers a thread. Without it, ptxas spills to reach 32 or 40.
inline constexpr int kBlocksPerSm = 3;

template <typename... Params>
std::tuple<Params...> ParametersOf(void (*run)(CudaThreads, Params...));
template <typename Kernel, int kIndex>
using ParameterOf =
    std::tuple_element_t<kIndex, decltype(ParametersOf(Kernel::template Run<CudaThreads>))>;

template <typename Kernel>
auto GlobalFunction();  // STEPGRAPH_CUDA_KERNEL specialises it.

template <typename Kernel>
void OnCuda<Kernel>::Launch(const Stream& stream, const char* name, Width width, void** arguments) {
  const cuda::CurrentDevice current(stream);
  cuda::Check(
      internal::LaunchKernel(GlobalFunction<Kernel>(), static_cast<unsigned>(width.blocks()),
                             kBlockThreads, arguments, cuda::Native(stream)),
      name);
}

}  // namespace stepgraph::kernels

namespace sg_kernels = stepgraph::kernels;

// Defines the __global__ function of kernels::Kernel, whose Run has `count` parameters after
// `threads`. Use it outside any namespace. Profilers and the audit read the function's symbol, so
// it is not a template, whose name would carry arguments. The LIST macros stand in for a pack.
#define STEPGRAPH_CUDA_KERNEL(Kernel, count)                                                    \
  static __global__ void __launch_bounds__(sg_kernels::kBlockThreads, sg_kernels::kBlocksPerSm) \
      Kernel(STEPGRAPH_LIST_##count(STEPGRAPH_PARAMETER, Kernel)) {                             \
    sg_kernels::Kernel::Run(sg_kernels::CudaThreads(),                                          \
                            STEPGRAPH_LIST_##count(STEPGRAPH_ARGUMENT, Kernel));                \
  }                                                                                             \
  template <>                                                                                   \
  auto sg_kernels::GlobalFunction<sg_kernels::Kernel>() {                                       \
    return ::Kernel;                                                                            \
  }                                                                                             \
  template struct sg_kernels::OnCuda<sg_kernels::Kernel>

#define STEPGRAPH_PARAMETER(Kernel, i) sg_kernels::ParameterOf<sg_kernels::Kernel, i> p##i
#define STEPGRAPH_ARGUMENT(Kernel, i) p##i
#define STEPGRAPH_LIST_1(f, Kernel) f(Kernel, 0)
#define STEPGRAPH_LIST_2(f, Kernel) STEPGRAPH_LIST_1(f, Kernel), f(Kernel, 1)
#define STEPGRAPH_LIST_3(f, Kernel) STEPGRAPH_LIST_2(f, Kernel), f(Kernel, 2)
#define STEPGRAPH_LIST_4(f, Kernel) STEPGRAPH_LIST_3(f, Kernel), f(Kernel, 3)
#define STEPGRAPH_LIST_5(f, Kernel) STEPGRAPH_LIST_4(f, Kernel), f(Kernel, 4)
#define STEPGRAPH_LIST_6(f, Kernel) STEPGRAPH_LIST_5(f, Kernel), f(Kernel, 5)
#define STEPGRAPH_LIST_7(f, Kernel) STEPGRAPH_LIST_6(f, Kernel), f(Kernel, 6)
#define STEPGRAPH_LIST_8(f, Kernel) STEPGRAPH_LIST_7(f, Kernel), f(Kernel, 7)
#define STEPGRAPH_LIST_9(f, Kernel) STEPGRAPH_LIST_8(f, Kernel), f(Kernel, 8)
#define STEPGRAPH_LIST_10(f, Kernel) STEPGRAPH_LIST_9(f, Kernel), f(Kernel, 9)
#define STEPGRAPH_LIST_11(f, Kernel) STEPGRAPH_LIST_10(f, Kernel), f(Kernel, 10)
#define STEPGRAPH_LIST_12(f, Kernel) STEPGRAPH_LIST_11(f, Kernel), f(Kernel, 11)
#define STEPGRAPH_LIST_13(f, Kernel) STEPGRAPH_LIST_12(f, Kernel), f(Kernel, 12)

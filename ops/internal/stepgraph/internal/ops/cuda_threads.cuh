#pragma once

#include <cfloat>
#include <climits>
#include <cstdint>
#include <type_traits>

#include "stepgraph/cuda/kernel.cuh"
#include "stepgraph/internal/ops/cuda_lanes.cuh"
#include "stepgraph/internal/ops/exponential.h"
#include "stepgraph/internal/ops/launch_shape.h"

// The loops of kernel.h on CUDA. In those over a matrix, a block's x runs along a row and its y
// down the rows, so no thread divides to find its place. launch_shape.h has their other rules.
namespace stepgraph::kernels {

STEPGRAPH_KERNEL unsigned ThreadInBlock() { return threadIdx.y * blockDim.x + threadIdx.x; }

// Shared memory for `kCount` values. Code that uses it must end with a barrier.
template <typename T, int kCount>
static __device__ T* Shared() {
  __shared__ T values[kCount];  // NOLINT(modernize-avoid-c-arrays)
  return values;
}

template <typename T>
STEPGRAPH_KERNEL T SwapLanes(unsigned mask, T value, int flip) {
  if constexpr (std::is_same_v<T, Pair>) {
    return {__shfl_xor_sync(mask, value.first, flip), __shfl_xor_sync(mask, value.second, flip)};
  } else {
    return __shfl_xor_sync(mask, value, flip);
  }
}

// Merges the values of `size` neighbouring threads, and gives all of them the result. `size` is a
// power of two: at most a warp, or else the whole block.
template <typename T>
STEPGRAPH_KERNEL T MergeOver(unsigned size, T value, auto merge) {
  const unsigned lanes = Lesser(size, 32U);
  const unsigned mask = ~0U >> (32 - lanes) << (ThreadInBlock() % 32 & (0 - lanes));
  for (unsigned flip = lanes / 2; flip > 0; flip /= 2) {
    value = merge(value, SwapLanes(mask, value, static_cast<int>(flip)));
  }
  if (size <= 32) return value;
  T* of_warps = Shared<T, kBlockThreads / 32>();
  if (ThreadInBlock() % 32 == 0) of_warps[ThreadInBlock() / 32] = value;
  __syncthreads();
  value = of_warps[0];
  for (unsigned warp = 1; warp < size / 32; ++warp) value = merge(value, of_warps[warp]);
  __syncthreads();
  return value;
}

// This thread's view of a row of n elements, which the blocks along the grid's y share.
STEPGRAPH_KERNEL CudaCells CellsOfRow(Index n) {
  return {n, blockIdx.y * blockDim.x + threadIdx.x, gridDim.y * blockDim.x};
}

// The threads that share a row of ForEachRow. See Rows for a team of several blocks.
class CudaTeam {
 public:
  STEPGRAPH_KERNEL CudaTeam(const Rows& rows, Index row)
      : partial_(rows.partial),
        slot_(row * Rows::kMostReductions),
        known_(slot_ + rows.pass),
        writes_(rows.pass == Rows::kMostReductions) {}

  STEPGRAPH_KERNEL bool leader() const { return writes_ && CellsOfRow(0).lane == 0; }

  STEPGRAPH_KERNEL void Map(Index n, auto f, auto*... arrays) const {
    if (writes_) CellsOfRow(n).Map(f, arrays...);
  }

  STEPGRAPH_KERNEL auto Sum(Index n, auto f, auto*... arrays) {
    using T = decltype(f(n, *arrays...));
    return Reduce(n, T{}, [](T a, T b) { return a + b; }, f, arrays...);
  }

  STEPGRAPH_KERNEL std::int32_t Max(Index n, auto f, auto*... arrays) {
    const auto greater = [](std::int32_t a, std::int32_t b) { return Greater(a, b); };
    return Reduce(n, INT_MIN, greater, f, arrays...);
  }

  // The largest element, and the sum of exp(x[i] - largest). It reads the row once, since a long
  // one would have left the cache by a second pass.
  STEPGRAPH_KERNEL Pair SumOfExps(Index n, const float* x) {
    const auto merge = [](Pair a, Pair b) {
      const float shrink = ExpOf(-fabsf(a.first - b.first));
      return a.first > b.first ? Pair{a.first, a.second + b.second * shrink}
                               : Pair{b.first, b.second + a.second * shrink};
    };
    return Reduce(
        n, Pair{-FLT_MAX, 0}, merge, [](Index, float value) { return Pair{value, 1}; }, x);
  }

 private:
  template <typename T>
  STEPGRAPH_KERNEL T Reduce(Index n, T value, auto merge, auto f, auto*... arrays) {
    const Index slot = slot_++;
    if (slot > known_) return value;
    const bool of_blocks = gridDim.y > 1;
    if (of_blocks && slot < known_) {
      for (unsigned block = threadIdx.x; block < gridDim.y; block += blockDim.x) {
        value = merge(value, *reinterpret_cast<const T*>(partial_ + slot * gridDim.y + block));
      }
    } else {
      const auto fold = [&](Index i, auto... elements) { value = merge(value, f(i, elements...)); };
      CellsOfRow(n).Map<sizeof...(arrays) <= 1 ? 4 : 2>(fold, arrays...);
    }
    value = MergeOver(blockDim.x, value, merge);
    if (of_blocks && slot == known_ && threadIdx.x == 0) {
      *reinterpret_cast<T*>(partial_ + slot * gridDim.y + blockIdx.y) = value;
    }
    return value;
  }

  Pair* partial_;
  Index slot_;   // Of the next reduction.
  Index known_;  // Earlier passes have filled the slots before this one.
  bool writes_;
};

// Every thread of the grid must make the same calls.
struct CudaThreads {
  STEPGRAPH_KERNEL static bool leader() {
    return blockIdx.x == 0 && blockIdx.y == 0 && ThreadInBlock() == 0;
  }

  STEPGRAPH_KERNEL static void Barrier() { __syncthreads(); }

  STEPGRAPH_KERNEL static void ForEach(Index n, auto f) {
    const CudaCells all = WholeGrid(n);
    for (Index i = all.lane; i < n; i += all.lanes) f(i);
  }

  STEPGRAPH_KERNEL static void Map(Index n, auto f, auto*... arrays) {
    WholeGrid(n).Map(f, arrays...);
  }

  STEPGRAPH_KERNEL static void InPacks(Index n, auto f) { WholeGrid(n).InPacks(f); }

  STEPGRAPH_KERNEL static void ForEachCell(Index rows, Index columns, auto f) {
    Down(rows, [&](Index row) { f(row, CellsOfRow(columns)); });
  }

  STEPGRAPH_KERNEL static void ForEachRow(Rows rows, auto f) {
    Down(rows.count, [&](Index row) { f(row, CudaTeam(rows, row)); });
  }

  STEPGRAPH_KERNEL static void SumColumns(Columns all, auto value, auto store, auto*... arrays) {
    if (all.columns % 4 == 0 && IsAlignedFor<Pack<float, 4>>(arrays...)) {
      SumTiles<4>(all, value, store, arrays...);
    } else {
      SumTiles<1>(all, value, store, arrays...);
    }
  }

  // Every block computes the whole sum, so keep n small.
  STEPGRAPH_KERNEL static auto SumAll(Index n, auto f) {
    using T = decltype(f(n));
    const unsigned size = blockDim.x * blockDim.y;
    T sum{};
    for (Index i = ThreadInBlock(); i < n; i += size) sum = sum + f(i);
    return MergeOver(size, sum, [](T a, T b) { return a + b; });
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
    if (ThreadInBlock() == 0 && atomicAdd(arrivals, 1U) == gridDim.x - 1) {
      __threadfence();
      *arrivals = 0;
      *count = next;
    }
    return next;
  }

 private:
  STEPGRAPH_KERNEL static CudaCells WholeGrid(Index n) {
    const Index size = blockDim.x * blockDim.y;
    return {n, blockIdx.x * size + ThreadInBlock(), gridDim.x * size};
  }

  STEPGRAPH_KERNEL static void Down(Index rows, auto f) {
    const Index step = Index{gridDim.x} * blockDim.y;
#pragma unroll 1
    for (Index row = Index{blockIdx.x} * blockDim.y + threadIdx.y; row < rows; row += step) f(row);
  }

  // A block takes a tile: neighbouring columns of one part, `kCount` to a thread.
  template <int kCount>
  STEPGRAPH_KERNEL static void SumTiles(Columns all, auto value, auto store, auto*... arrays) {
    using T = decltype(value(0, 0, 0, *arrays...));
    T* shared = Shared<T, 4 * kBlockThreads>() + ThreadInBlock();
    const Index tiles = DivideUp(all.columns, kCount * blockDim.x);
    for (Index tile = blockIdx.x; tile < all.groups * all.parts * tiles; tile += gridDim.x) {
      const Index part = tile / tiles;
      const CudaLanes<kCount, true> lanes{(tile % tiles * blockDim.x + threadIdx.x) * kCount};
      const bool inside = lanes.first < all.columns;
      const Index top = all.Top(part);
      const Index bottom = inside ? top + all.Height(part) : 0;
      auto sums = lanes.Repeat(T{});
#pragma unroll 2
      for (Index row = top + threadIdx.y; row < bottom; row += blockDim.y) {
        const auto add = [&](Index column, auto&... elements) {
          T& sum = sums[static_cast<int>(column - lanes.first)];
          sum = sum + value(part, row, column, elements...);
        };
        lanes.Map(add, arrays + row * all.columns...);
      }
      // The lower half of the rows of threads hands its sums to the upper, until one row is left.
      for (unsigned half = blockDim.y / 2; half > 0; half /= 2) {
        if (threadIdx.y >= half && threadIdx.y < 2 * half) {
          lanes.Each([&](int i) { shared[i * kBlockThreads] = sums[i]; });
        }
        __syncthreads();
        if (threadIdx.y >= half) continue;
        lanes.Each(
            [&](int i) { sums[i] = sums[i] + shared[i * kBlockThreads + half * blockDim.x]; });
      }
      if (threadIdx.y == 0 && inside)
        lanes.Each([&](int i) { store(part, lanes.first + i, sums[i]); });
      __syncthreads();
    }
  }
};

}  // namespace stepgraph::kernels

#pragma once

#include <bit>

#include "kernels/sequence.h"
#include "stepgraph/internal/ops/cuda_kernel.cuh"

// Atomic sums of floats depend on their order, and those of integers do not. So the tokens'
// gradients are added up in fixed point, which needs no sort and gives the same bits on every run.
// Each row of the table gets a scale from the largest term that it receives. Of the 63 bits, those
// that its sum cannot need lie below that term: 47 with 16,384 tokens. A term that is not finite
// makes its whole row NaN.
namespace stepgraph::kernels {

struct FixedPointRows {
  using Word = unsigned long long;  // What CUDA's atomics take.

  struct Row {
    Word largest;  // The bits of its largest term's magnitude.
    Word owner;    // Its last token.
  };

  // Calls f(token, its row of the table, its cells).
  STEPGRAPH_KERNEL void ForTokens(auto f) const {
    CudaThreads::ForEachCell(unpadded.Load(), width, [&](Index token, auto cells) {
      const Index index = Integers{index_data, wide != 0}[token];
      if (index >= 0 && index < count) f(token, index, cells);
    });
  }

  // The power of two by which a row's terms become integers.
  STEPGRAPH_KERNEL int Shift(Index index) const {
    return static_cast<int>(bits + 126 - static_cast<Index>(rows[index].largest >> 23));
  }

  // A table with more rows than there are tokens has its sums by the owners' numbers.
  STEPGRAPH_KERNEL Word* Sums(Index index) const {
    return sums + (count <= tokens ? index : static_cast<Index>(rows[index].owner)) * Pitch(width);
  }

  // A thread has four neighbouring columns. They are dealt out so that a warp's atomics coalesce.
  STEPGRAPH_KERNEL Index Place(Index column) const {
    return column % 4 * DivideUp(width, 4) + column / 4;
  }
  STEPGRAPH_HOST_DEVICE static Index Pitch(Index width) {
    return Lesser<Index>(width, 4) * DivideUp(width, 4);
  }

  Row* rows;
  Word* sums;
  const void* index_data;
  Index wide, tokens, count, width, bits;
  LiveCount unpadded;
};

}  // namespace stepgraph::kernels

static __global__ void __launch_bounds__(sg_kernels::kBlockThreads, sg_kernels::kBlocksPerSm<>)
    EmbedBackwardScales(const float* dy, sg_kernels::FixedPointRows table) {
  using namespace sg_kernels;
  table.ForTokens([&](Index token, Index index, CudaCells cells) {
    unsigned largest = 0;
    const auto each = [&](Index, float term) {
      largest = Greater(largest, __float_as_uint(fabsf(term)));
    };
    cells.Map(each, dy + token * table.width);
    // Most threads find that another has been higher, and spare their atomic.
    volatile FixedPointRows::Row& seen = table.rows[index];
    if (largest > seen.largest)
      atomicMax(&table.rows[index].largest, FixedPointRows::Word{largest});
    if (cells.lane == 0)
      atomicMax(&table.rows[index].owner, static_cast<FixedPointRows::Word>(token));
  });
}

static __global__ void __launch_bounds__(sg_kernels::kBlockThreads, sg_kernels::kBlocksPerSm<>)
    EmbedBackwardSums(const float* dy, sg_kernels::FixedPointRows table) {
  using namespace sg_kernels;
  table.ForTokens([&](Index token, Index index, CudaCells cells) {
    const auto add = [&, shift = table.Shift(index), sums = table.Sums(index)](Index i,
                                                                               float term) {
      const auto fixed = static_cast<FixedPointRows::Word>(__float2ll_rn(ldexpf(term, shift)));
      if (fixed != 0) atomicAdd(sums + table.Place(i), fixed);
    };
    cells.Map(add, dy + token * table.width);
  });
}

static __global__ void __launch_bounds__(sg_kernels::kBlockThreads, sg_kernels::kBlocksPerSm<>)
    EmbedBackward(float* dtable, sg_kernels::FixedPointRows table) {
  using namespace sg_kernels;
  table.ForTokens([&](Index token, Index index, CudaCells cells) {
    if (static_cast<Index>(table.rows[index].owner) != token) return;
    const bool finite = table.rows[index].largest < __float_as_uint(INFINITY);
    const auto add = [&, shift = table.Shift(index), sums = table.Sums(index)](Index i,
                                                                               float& gradient) {
      const auto sum = static_cast<float>(static_cast<long long>(sums[table.Place(i)]));
      gradient += finite ? ldexpf(sum, -shift) : NAN;
    };
    cells.Map(add, dtable + index * table.width);
  });
}

// NOLINTNEXTLINE(misc-definitions-in-headers): only kernels.cu includes this.
void sg_kernels::EmbedBackward::OnCuda(Device device, float* dtable, const float* dy,
                                       const void* index_data, bool wide, Index tokens, Index count,
                                       Index width, LiveCount unpadded) {
  const Index words = 2 * count + Lesser(count, tokens) * FixedPointRows::Pitch(width);
  const Tensor scratch = Tensor::Empty(device, {words}, DType::kUInt64);
  auto* const first = scratch.data<FixedPointRows::Word>();
  RunOp(device, [&](const Stream& stream) { stream.Zero(first, ArrayView(scratch).bytes()); });
  const Index bits = 62 - static_cast<Index>(std::bit_width(static_cast<std::uint64_t>(tokens)));
  const FixedPointRows table{reinterpret_cast<FixedPointRows::Row*>(first),
                             first + 2 * count,
                             index_data,
                             wide ? 1 : 0,
                             tokens,
                             count,
                             width,
                             bits,
                             unpadded};
  const LaunchShape shape = ShapeOf(Width::OfCells(tokens, width), device);
  LaunchOwn(device, "EmbedBackwardScales", EmbedBackwardScales, shape, dy, table);
  LaunchOwn(device, "EmbedBackwardSums", EmbedBackwardSums, shape, dy, table);
  LaunchOwn(device, "EmbedBackward", ::EmbedBackward, shape, dtable, table);
}

#pragma once

#include "stepgraph/internal/ops/kernel.h"

namespace stepgraph::kernels {

// Where the elements of a dense array lie in another. Axes are listed from the innermost outwards.
struct Strides {
  STEPGRAPH_KERNEL Index OfRow(Index row) const {
    Index offset = 0;
    // With a fixed count the loop unrolls, and CUDA keeps the arrays out of local memory.
    for (int axis = 1; axis < Shape::kMaxRank; ++axis) {
      if (row < sizes[axis]) return offset + row * steps[axis];
      offset += row % sizes[axis] * steps[axis];
      row /= sizes[axis];
    }
    return offset;
  }

  // NOLINTBEGIN(modernize-avoid-c-arrays): std::array is not for device code.
  Index sizes[Shape::kMaxRank];
  Index steps[Shape::kMaxRank];
  // NOLINTEND(modernize-avoid-c-arrays)
};

// Copies strided elements to a dense array, and writes zeros to its padding.
struct StridedCopy {
  STEPGRAPH_KERNEL static void Run(auto threads, float* dense, const float* source, Index rows,
                                   LiveCount unpadded, Strides strides) {
    const Index real = unpadded.Load();
    const Index columns = strides.sizes[0];
    const Index step = strides.steps[0];
    threads.ForEachCell(rows, columns, [=](Index row, auto cells) {
      const float* from = source + strides.OfRow(row);
      float* to = dense + row * columns;
      const Index left = real - row * columns;
      if (step == 1 && columns <= left) {
        cells.Map([](Index, float& out, float in) { out = in; }, to, from);
      } else if (step == 0 && columns <= left) {
        cells.Map([value = *from](Index, float& out) { out = value; }, to);
      } else {
        cells.Map([=](Index i, float& out) { out = i < left ? from[i * step] : 0; }, to);
      }
    });
  }
};

struct Permute : StridedCopy {};
struct Slice : StridedCopy {};
struct Broadcast : StridedCopy {};

// Adds a dense array to strided elements. No two of those coincide, so it needs no atomics.
struct SliceBackward {
  STEPGRAPH_KERNEL static void Run(auto threads, float* target, const float* dense, Index rows,
                                   Strides strides) {
    const Index columns = strides.sizes[0];
    const Index step = strides.steps[0];
    threads.ForEachCell(rows, columns, [=](Index row, auto cells) {
      float* to = target + strides.OfRow(row);
      const float* from = dense + row * columns;
      if (step == 1) return cells.Map([](Index, float& sum, float in) { sum += in; }, to, from);
      cells.Map([=](Index i, float in) { to[i * step] += in; }, from);
    });
  }
};

}  // namespace stepgraph::kernels

#pragma once

#include "stepgraph/internal/ops/kernel.h"

namespace stepgraph::kernels {

// Where the elements of a dense array lie in another. Axes are listed from the innermost outwards.
struct Strides {
  STEPGRAPH_KERNEL Index OfRow(Index row) const {
    Index offset = 0;
    // With a fixed count the loop unrolls, and CUDA keeps the arrays out of local memory.
    for (int axis = 1; axis < Shape::kMaxRank; ++axis) {
      if (sizes[axis] == 1) continue;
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
      const Index first = row * columns;
      if (step == 1 && first + columns <= real) {
        cells.For([=](Index i) { dense[first + i] = from[i]; });
      } else {
        cells.For([=](Index i) { dense[first + i] = first + i < real ? from[i * step] : 0; });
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
      cells.For([=](Index i) { to[i * step] += dense[row * columns + i]; });
    });
  }
};

}  // namespace stepgraph::kernels

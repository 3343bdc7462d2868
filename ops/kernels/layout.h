#pragma once

#include "stepgraph/internal/ops/kernel.h"

namespace stepgraph::kernels {

// Where the elements of a dense array lie in another. Axes are listed from the innermost outwards.
struct Strides {
  STEPGRAPH_KERNEL Index OfRow(Index row) const {
    Index offset = 0;
    // With a fixed count the loop unrolls, and CUDA keeps the arrays out of local memory.
    for (int axis = 1; axis < Shape::kMaxRank && row > 0; ++axis) {
      const Index outer = row < sizes[axis] ? 0 : row / sizes[axis];
      offset += (row - outer * sizes[axis]) * steps[axis];
      row = outer;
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
        cells.Expect(from, 8 * strides.steps[1]);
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

// A Permute that moves the innermost axis, as many planes to transpose. A plane's rows are along
// the source's innermost axis, and its columns along the result's.
struct Planes {
  explicit Planes(const Strides& all) : source(all), dense(all) {
    Index step = 1;
    for (int axis = 0; axis < Shape::kMaxRank; step *= all.sizes[axis++]) {
      dense.steps[axis] = step;
      if (all.sizes[axis] > 1 && all.steps[axis] == 1) {
        rows = all.sizes[axis];
        row_step = step;
        source.sizes[axis] = dense.sizes[axis] = 1;
      }
    }
    count = step / rows / columns();
  }

  STEPGRAPH_HOST_DEVICE Index columns() const { return source.sizes[0]; }
  STEPGRAPH_HOST_DEVICE Index column_step() const { return source.steps[0]; }  // In the source.

  Strides source, dense;  // Their OfRow gives where a plane starts.
  Index count = 0, rows = 1;
  Index row_step = 0;  // In the result.
};

// Each back end takes the planes in tiles, so that it reads and writes whole cache lines. They move
// the padding with the rest, so it stays finite, and zero in a gradient.
struct Transpose : StridedCopy {
  static void OnCpu(float* dense, const float* source, Index rows, LiveCount unpadded,
                    Strides strides);
  static void OnCuda(Device device, float* dense, const float* source, Index rows,
                     LiveCount unpadded, Strides strides);
};

// Copies one part's rows to their places, which lie `step` apart.
struct Concat {
  STEPGRAPH_KERNEL static void Run(auto threads, float* y, Index step, const float* part,
                                   Index rows, Index columns) {
    threads.ForEachCell(rows, columns, [=](Index row, auto cells) {
      cells.Map([](Index, float& out, float in) { out = in; }, y + row * step,
                part + row * columns);
    });
  }
};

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

#pragma once

#include "stepgraph/internal/ops/kernel.h"

namespace stepgraph::kernels {

// Applies the bias and the ReLU in place, after a GEMM that could not. `bias` may be null.
struct BiasRelu {
  STEPGRAPH_KERNEL static void Run(auto threads, float* y, const float* bias, Index rows,
                                   Index columns, bool relu) {
    const float floor = relu ? 0 : -INFINITY;
    threads.ForEachCell(rows, columns, [=](Index row, auto cells) {
      OnRow(cells, y + row * columns, bias, floor);
    });
  }

  STEPGRAPH_KERNEL static void OnRow(auto cells, float* out, const float* bias, float floor) {
    const auto clamp = [=](float x) { return x < floor ? floor : x; };
    if (bias != nullptr) {
      cells.For([=](Index i) { out[i] = clamp(out[i] + bias[i]); });
    } else {
      cells.For([=](Index i) { out[i] = clamp(out[i]); });
    }
  }
};

// One pass over dy. Unless `y` is null, it writes the gradient before the ReLU to `dz`. Unless
// `sums` is null, it writes the bias's gradient there: a row of column sums for each of `parts`.
struct BiasReluBackward {
  STEPGRAPH_KERNEL static void Run(auto threads, float* dz, float* sums, const float* dy,
                                   const float* y, Index rows, Index columns, Index parts,
                                   bool add) {
    const auto store = [=](Index part, Index column, float sum) {
      if (sums != nullptr) {
        sums[part * columns + column] = add ? sums[part * columns + column] + sum : sum;
      }
    };
    if (y == nullptr) {
      threads.SumColumns(
          rows, columns, parts, [=](Index row, Index column) { return dy[row * columns + column]; },
          store);
      return;
    }
    const auto masked = [=](Index row, Index column) {
      const Index i = row * columns + column;
      const float gradient = dy[i];
      return dz[i] = y[i] > 0 ? gradient : 0;
    };
    threads.SumColumns(rows, columns, parts, masked, store);
  }
};

}  // namespace stepgraph::kernels

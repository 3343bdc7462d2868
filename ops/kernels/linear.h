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
    if (bias != nullptr) {
      cells.Map([=](Index, float& y, float b) { y = Greater(y + b, floor); }, out, bias);
    } else {
      cells.Map([=](Index, float& y) { y = Greater(y, floor); }, out);
    }
  }
};

// One pass over dy. Unless `y` is null, it writes the gradient before the ReLU to `dz`. Unless
// `sums` is null, it writes the bias's gradient there: a row of column sums for each part.
struct BiasReluBackward {
  STEPGRAPH_KERNEL static void Run(auto threads, float* dz, float* sums, const float* dy,
                                   const float* y, Columns all, bool add) {
    const auto store = [=](Index part, Index column, float sum) {
      if (sums == nullptr) return;
      float& kept = sums[part * all.columns + column];
      kept = add ? kept + sum : sum;
    };
    if (y == nullptr) {
      const auto whole = [](Index, Index, Index, float gradient) { return gradient; };
      return threads.SumColumns(all, whole, store, dy);
    }
    const auto masked = [](Index, Index, Index, float& before, float gradient, float result) {
      return before = result <= 0 ? 0 : gradient;
    };
    threads.SumColumns(all, masked, store, dz, dy, y);
  }
};

}  // namespace stepgraph::kernels

#pragma once

#include "stepgraph/internal/ops/kernel.h"

namespace stepgraph::kernels {

// Sums the first `real_rows` rows of x to [parts, columns], and divides by `divisor`. The parts are
// equally long only if `parts` divides the rows; otherwise only their total has a meaning.
struct SumAxis {
  // A sum of up to this many neighbouring elements gets a warp or a thread, not a whole block.
  static constexpr Index kShortSum = 2048;

  STEPGRAPH_KERNEL static void Run(auto threads, float* sums, const float* x, Index parts,
                                   Index columns, LiveCount real_rows, LiveCount divisor) {
    const Index rows = real_rows.Load();
    const auto count = static_cast<float>(divisor.Load());
    const Index length = parts > 0 ? rows / parts : 0;
    if (length * parts == rows && (length == 1 || (columns == 1 && length <= kShortSum))) {
      threads.ForEachRow(parts * columns, length, [=](Index row, auto team) {
        const float sum = team.Sum(length, [=](Index i) { return x[row * length + i]; });
        if (team.leader()) sums[row] = sum / count;
      });
      return;
    }
    threads.SumColumns(
        rows, columns, parts, [=](Index row, Index column) { return x[row * columns + column]; },
        [=](Index part, Index column, float sum) { sums[part * columns + column] = sum / count; });
  }
};

}  // namespace stepgraph::kernels

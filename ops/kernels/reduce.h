#pragma once

#include "stepgraph/internal/ops/kernel.h"

// Each of these sums the rows of matrices, to [groups, parts, columns], and divides by `divisor`.
// With one group, only its first `real_rows` count.
namespace stepgraph::kernels {

struct SumAxis {
  STEPGRAPH_KERNEL static void Run(auto threads, float* sums, const float* x, Columns all,
                                   LiveCount real_rows, LiveCount divisor) {
    all.rows = real_rows.Load();
    const auto count = static_cast<float>(divisor.Load());
    const auto store = [=](Index part, Index column, float sum) {
      sums[part * all.columns + column] = sum / count;
    };
    threads.SumColumns(all, [](Index, Index, Index, float value) { return value; }, store, x);
  }
};

// For one column, whose elements are neighbours.
struct SumLastAxis {
  STEPGRAPH_KERNEL static void Run(auto threads, float* sums, const float* x, Columns all,
                                   LiveCount real_rows, LiveCount divisor) {
    all.rows = real_rows.Load();
    const auto count = static_cast<float>(divisor.Load());
    threads.ForEachRow({all.groups * all.parts, all.PartLength()}, [=](Index part, auto team) {
      const float sum =
          team.Sum(all.Height(part), [](Index, float value) { return value; }, x + all.Top(part));
      if (team.leader()) sums[part] = sum / count;
    });
  }
};

// For one part of so few rows that a thread takes them all.
struct SumShortAxis {
  static constexpr Index kMostRows = 8;

  STEPGRAPH_KERNEL static void Run(auto threads, float* sums, const float* x, Columns all,
                                   LiveCount real_rows, LiveCount divisor) {
    const Index rows = real_rows.Load();
    const auto count = static_cast<float>(divisor.Load());
    threads.ForEachCell(all.groups, all.columns, [=](Index group, auto cells) {
      cells.InPacks([=](auto lanes) {
        auto sum = lanes.Repeat(0.F);
        for (Index row = group * rows; row < (group + 1) * rows; ++row) {
          const auto values = lanes.Load(x + row * all.columns);
          lanes.Each([&](int i) { sum[i] += values[i]; });
        }
        lanes.Each([&](int i) { sum[i] /= count; });
        lanes.Store(sums + group * all.columns, sum);
      });
    });
  }
};

}  // namespace stepgraph::kernels

#pragma once

#include "stepgraph/internal/ops/exponential.h"
#include "stepgraph/ops/loss.h"

// For each row, `terms` holds its loss and whether that counts, and `exps` its SumOfExps. `mean`
// has room for two values: the mean loss, and how many rows it is over.
namespace stepgraph::kernels {

STEPGRAPH_KERNEL Index LabelOf(Index row, Integers labels, Index real_rows) {
  return row < real_rows ? labels[row] : kIgnoredLabel;
}

struct MeanOfRows {
  STEPGRAPH_KERNEL static void Run(auto threads, float* mean, const Pair* terms, Index count) {
    Write(threads, mean, terms, count);
  }

  // Returns the count to every thread.
  STEPGRAPH_KERNEL static float Write(auto threads, float* mean, const Pair* terms, Index count) {
    const Pair total = threads.SumAll(count, [=](Index i) { return terms[i]; });
    if (threads.leader()) {
      mean[0] = total.first / total.second;
      mean[1] = total.second;
    }
    return total.second;
  }
};

struct CrossEntropyBackward {
  STEPGRAPH_KERNEL static void Run(auto threads, float* dx, const float* dy, const float* scores,
                                   const Pair* exps, const float* mean, const void* label_data,
                                   bool wide, Index rows, Index classes, LiveCount unpadded) {
    const Index real = unpadded.Load();
    const float share = *dy / mean[1];
    threads.ForEachCell(rows, classes, [=](Index row, auto cells) {
      OnRow([=](auto... args) { cells.Map(args...); }, dx + row * classes, scores + row * classes,
            classes, LabelOf(row, {label_data, wide}, real), exps[row], share);
    });
  }

  STEPGRAPH_KERNEL static void OnRow(auto map, float* dx, const float* scores, Index classes,
                                     Index label, Pair exps, float share) {
    if (label == kIgnoredLabel) return map([](Index, float& out) { out = 0; }, dx);
    const float factor = label >= 0 && label < classes ? share : NAN;
    const float inverse = 1 / exps.second;
    const auto each = [=, right = static_cast<std::int32_t>(label)](Index i, float& out, float x) {
      const float target = static_cast<std::int32_t>(i) == right ? 1 : 0;
      out = (ExpOfNegative(x - exps.first) * inverse - target) * factor;
    };
    map(each, dx, scores);
  }
};

// Unless `mean` is null, the grid must be one block, and it also does the work of MeanOfRows.
// Unless `gradient` is null too, it then does that of CrossEntropyBackward, for a dy of 1.
struct CrossEntropy {
  static constexpr Index kReductions = 1;
  static constexpr Index kArrays = 1;

  STEPGRAPH_KERNEL static void Run(auto threads, float* mean, float* gradient, Pair* terms,
                                   Pair* exps, const float* scores, const void* label_data,
                                   bool wide, LiveCount unpadded, Rows rows) {
    const Index classes = rows.length;
    const Index real = unpadded.Load();
    threads.ForEachRow(rows, [=](Index row, auto team) {
      const float* x = scores + row * classes;
      const Index label = LabelOf(row, {label_data, wide}, real);
      const bool counts = label != kIgnoredLabel;
      const Pair sum = team.SumOfExps(counts ? classes : 0, x);
      if (!team.leader()) return;
      const bool valid = label >= 0 && label < classes;
      exps[row] = sum;
      terms[row] =
          counts ? Pair{valid ? logf(sum.second) - (x[label] - sum.first) : NAN, 1} : Pair{};
    });
    if (mean == nullptr) return;
    threads.Barrier();
    const float share = 1 / MeanOfRows::Write(threads, mean, terms, rows.count);
    if (gradient == nullptr) return;
    threads.ForEachRow(rows, [=](Index row, auto team) {
      CrossEntropyBackward::OnRow([&](auto... args) { team.Map(classes, args...); },
                                  gradient + row * classes, scores + row * classes, classes,
                                  LabelOf(row, {label_data, wide}, real), exps[row], share);
    });
  }
};

}  // namespace stepgraph::kernels

#pragma once

#include "stepgraph/internal/ops/kernel.h"
#include "stepgraph/ops/loss.h"

namespace stepgraph::kernels {

STEPGRAPH_KERNEL float CountLabels(auto threads, Integers labels, Index rows) {
  return threads.SumAll(rows, [=](Index row) { return labels[row] != kIgnoredLabel ? 1.F : 0.F; });
}

// Writes each row's loss and, unless `gradient` is null, the mean loss's gradient. Unless `mean` is
// null it also does the work of MeanOfRows, for which the grid must be one block.
struct CrossEntropy {
  STEPGRAPH_KERNEL static void Run(auto threads, float* mean, float* losses, float* gradient,
                                   const float* scores, const void* label_data, bool wide,
                                   Index rows, Index classes, LiveCount unpadded) {
    const Integers labels{label_data, wide};
    const Index real = unpadded.Load();
    const float count = CountLabels(threads, labels, real);
    threads.ForEachRow(rows, classes, [=](Index row, auto team) {
      const float* x = scores + row * classes;
      const Index label = row < real ? labels[row] : kIgnoredLabel;
      if (label == kIgnoredLabel) {
        if (team.leader()) losses[row] = 0;
        if (gradient != nullptr) {
          team.For(classes, [=](Index i) { gradient[row * classes + i] = 0; });
        }
        return;
      }
      const bool valid = label >= 0 && label < classes;
      const float most = team.Max(classes, [=](Index i) { return x[i]; });
      const float total = team.Sum(classes, [=](Index i) { return expf(x[i] - most); });
      if (team.leader()) losses[row] = valid ? logf(total) - (x[label] - most) : NAN;
      if (gradient == nullptr) return;
      const float share = valid ? 1 / count : NAN;
      team.For(classes, [=](Index i) {
        gradient[row * classes + i] =
            (expf(x[i] - most) / total - (i == label ? 1.F : 0.F)) * share;
      });
    });
    if (mean == nullptr) return;
    threads.Barrier();
    const float sum = threads.SumAll(real, [=](Index row) { return losses[row]; });
    if (threads.leader()) *mean = sum / count;
  }
};

struct MeanOfRows {
  STEPGRAPH_KERNEL static void Run(auto threads, float* mean, const float* losses,
                                   const void* label_data, bool wide, LiveCount unpadded) {
    const float count = CountLabels(threads, {label_data, wide}, unpadded.Load());
    const float sum = threads.SumAll(unpadded.Load(), [=](Index row) { return losses[row]; });
    if (threads.leader()) *mean = sum / count;
  }
};

}  // namespace stepgraph::kernels

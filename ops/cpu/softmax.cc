#include "kernels/sequence.h"
#include "stepgraph/internal/ops/cpu_threads.h"

namespace stepgraph::kernels {

// A row stays in the cache, so keeping its exponentials costs less than taking them twice.
void Softmax::OnCpu(float* y, const float* x, Rows rows) {
  CpuThreads::ForEachRow(rows, [=, n = rows.length](Index row, CpuTeam /*team*/) {
    const float most = CpuTeam::Max(n, [](Index, float in) { return in; }, x + row * n);
    const auto keep = [=](Index, float& out, float in) { return out = ExpOfNegative(in - most); };
    const float inverse = 1 / CpuTeam::Sum(n, keep, y + row * n, x + row * n);
    CpuTeam::Map(n, [=](Index, float& out) { out *= inverse; }, y + row * n);
  });
}

}  // namespace stepgraph::kernels

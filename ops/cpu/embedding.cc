#include "kernels/sequence.h"
#include "stepgraph/internal/ops/cpu_threads.h"

namespace stepgraph::kernels {

// Each thread owns a range of the table's rows, and adds its own tokens in their order.
void EmbedBackward::OnCpu(float* dtable, const float* dy, const void* index_data, bool wide,
                          Index tokens, Index count, Index width, LiveCount unpadded) {
  const Integers indices{index_data, wide};
  const Index real = unpadded.Load();
  Parallel(count, DivideUp(2 * tokens * width, count), [=](Index begin, Index end) {
    for (Index token = 0; token < real; ++token) {
      const Index index = indices[token];
      if (index < begin || index >= end) continue;
      CpuTeam::Map(
          width, [](Index, float& sum, float gradient) { sum += gradient; }, dtable + index * width,
          dy + token * width);
    }
  });
}

}  // namespace stepgraph::kernels

#include "kernels/sequence.h"
#include "stepgraph/internal/ops/cpu_threads.h"

namespace stepgraph::kernels {

// The table's rows are dealt out in turn, since common words have neighbouring numbers. Each thread
// adds its own tokens in their order.
void EmbedBackward::OnCpu(float* dtable, const float* dy, const void* index_data, bool wide,
                          Index tokens, Index count, Index width, LiveCount unpadded) {
  const Integers indices{index_data, wide};
  const Index real = unpadded.Load();
  const Index shares = SharesFor(count, DivideUp(2 * tokens * width, count));
  const auto add_own = [=](Index share) {
    for (Index token = 0; token < real; ++token) {
      const Index index = indices[token];
      if (index < 0 || index >= count || index % shares != share) continue;
      CpuTeam::Map(
          width, [](Index, float& sum, float gradient) { sum += gradient; }, dtable + index * width,
          dy + token * width);
    }
  };
  RunShares(shares, [&](Index share) { Vectorised([=](auto /*width*/) { add_own(share); }); });
}

}  // namespace stepgraph::kernels

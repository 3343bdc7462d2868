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
    const auto own_from = [=](Index token) {
      for (; token < real; ++token) {
        const Index index = indices[token];
        if (index >= 0 && index < count && index % shares == share) break;
      }
      return token;
    };
    for (Index token = own_from(0), next = 0; token < real; token = next) {
      next = own_from(token + 1);
      float* sums = dtable + indices[token] * width;
      // No prefetcher can guess the next token's rows.
      const float* next_sums = dtable + (next < real ? indices[next] : 0) * width;
      CpuCells{0, width}.InPacks([&](auto lanes) {
        Prefetch(next_sums, lanes.first);
        Prefetch(dy + next * width, lanes.first);
        lanes.Map([](Index, float& sum, float gradient) { sum += gradient; }, sums,
                  dy + token * width);
      });
    }
  };
  RunShares(shares, [&](Index share) { Vectorised([=](auto /*width*/) { add_own(share); }); });
}

}  // namespace stepgraph::kernels

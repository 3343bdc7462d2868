// A thread takes a head, and its queries a tile at a time. A tile's scores are [keys, queries], so
// that each query has a lane and no sum runs across a vector.

#include "kernels/attention.h"

#include <algorithm>

#include "product.h"
#include "scratch.h"
#include "stepgraph/internal/ops/cpu_threads.h"

namespace stepgraph::kernels {
namespace {

constexpr int kQueries = 32;
using OfQueries = Pack<float, kQueries>;

struct QueryTile {
  // Row `key` of each, against every query of the tile.
  void Dots(float* out, Product::Operand of_keys, Product::Operand of_queries) const {
    of_queries.transposed = true;
    Product{keys(), queries, depth, of_keys, of_queries, out, kQueries}.Run();
  }

  // Each query's sum of the keys' rows, by `weights`.
  void MixKeys(float* out, Index step, const float* weights, Product::Operand of_keys) const {
    Product{queries, depth, keys(), {weights, kQueries, true}, of_keys, out, step}.Run();
  }

  // The reverse. The last tile sees all keys, so it comes first, and the others add to it.
  void MixQueries(float* out, Index step, const float* weights, Product::Operand of_queries) const {
    Product{keys(), depth, queries, {weights, kQueries}, of_queries, out, step, !last}.Run();
  }

  // Calls f(place among the scores, query, whether it sees the key).
  void ForScores(auto f) const {
    for (Index key = 0; key < keys(); ++key) {
      const auto first_to_see = static_cast<int>(std::max<Index>(key - top, 0));
      Simd(kQueries, [&](int i) { f(key * kQueries + i, i, i >= first_to_see); });
    }
  }

  Index keys() const { return top + queries; }

  Index head, top, queries, depth;
  bool last;
};

// Calls f(tile, room for two arrays of its scores).
void ForQueryTiles(Heads h, auto f) {
  SplitAmongThreads(h.count(), h.length * h.length * h.depth / 4, [&](Index begin, Index end) {
    Scratch scratch;
    float* room = scratch.Floats(2 * h.length * kQueries);
    for (Index head = begin; head < end; ++head) {
      for (Index top = (h.length - 1) / kQueries * kQueries; top >= 0; top -= kQueries) {
        const Index queries = std::min<Index>(kQueries, h.length - top);
        f(QueryTile{head, top, queries, h.depth, top + queries == h.length}, room,
          room + h.length * kQueries);
      }
    }
  });
}

}  // namespace

void Attention::OnCpu(float* y, float* log_sums, const float* q, const float* k, const float* v,
                      Heads h) {
  ForQueryTiles(h, [=](const QueryTile tile, float* scores, float* /*more*/) {
    const Index first = h.Start(tile.head, h.step);
    tile.Dots(scores, {k + first, h.step}, {q + first + tile.top * h.step, h.step});
    Vectorised([=, scale = h.scale()](auto /*width*/) {
      OfQueries most = CpuLanes<kQueries>::Repeat(-INFINITY);
      OfQueries total{};
      tile.ForScores([&](Index at, int i, bool sees) {
        const float score = scores[at];
        most[i] = Greater(most[i], sees ? score : -INFINITY);
      });
      tile.ForScores([&](Index at, int i, bool sees) {
        const float weight = ExpOfNegative((scores[at] - most[i]) * scale);
        total[i] += scores[at] = sees ? weight : 0;
      });
      float* logs = log_sums + tile.head * h.length + tile.top;
      Simd(static_cast<int>(tile.queries),
           [&](int i) { logs[i] = most[i] * scale + logf(total[i]); });
      Simd(kQueries, [&](int i) { total[i] = 1 / total[i]; });
      tile.ForScores([&](Index at, int i, bool /*sees*/) { scores[at] *= total[i]; });
    });
    tile.MixKeys(y + h.Start(tile.head, h.width()) + tile.top * h.width(), h.width(), scores,
                 {v + first, h.step});
  });
}

void AttentionBackward::OnCpu(float* dq, float* dk, float* dv, const float* dy, const float* y,
                              const float* log_sums, const float* q, const float* k, const float* v,
                              Heads h) {
  ForQueryTiles(h, [=](const QueryTile tile, float* weights, float* dscores) {
    const Index first = h.Start(tile.head, h.step);
    const Index own = first + tile.top * h.step;
    const Index out = h.Start(tile.head, h.width()) + tile.top * h.width();
    tile.Dots(weights, {k + first, h.step}, {q + own, h.step});
    tile.Dots(dscores, {v + first, h.step}, {dy + out, h.width()});
    Vectorised([=, scale = h.scale()](auto /*width*/) {
      OfQueries logs{};
      OfQueries level{};
      for (int i = 0; i < tile.queries; ++i) {
        const Index row = out + i * h.width();
        logs[i] = log_sums[tile.head * h.length + tile.top + i];
        level[i] =
            CpuTeam::Sum(h.depth, [](Index, float a, float b) { return a * b; }, dy + row, y + row);
      }
      tile.ForScores([&](Index at, int i, bool sees) {
        const float weight = ExpOfNegative(weights[at] * scale - logs[i]);
        const float dscore = weight * (dscores[at] - level[i]) * scale;
        weights[at] = sees ? weight : 0;
        dscores[at] = sees ? dscore : 0;
      });
    });
    tile.MixQueries(dv + first, h.step, weights, {dy + out, h.width()});
    tile.MixQueries(dk + first, h.step, dscores, {q + own, h.step});
    tile.MixKeys(dq + own, h.step, dscores, {k + first, h.step});
  });
}

}  // namespace stepgraph::kernels

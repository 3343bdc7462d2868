#pragma once

#include "kernels/attention.h"
#include "tiles.cuh"

// A block owns 64 rows of one head's result, and 64 of their columns, and walks over the tiles that
// those rows see. So no two blocks write the same place, and nothing is atomic. The price is that
// the backward pass computes its scores twice, and a head deeper than 64 once for each 64 columns.
namespace stepgraph::kernels::tiles {

inline LaunchShape ShapeOfHeads(Heads h) {
  return ShapeOfTiles(h.count() * DivideUp(h.length, kSide) * DivideUp(h.depth, kSide));
}

// What one block owns.
struct Task {
  // The rows from `row` on, in queries, keys or values; and in the result or its gradient.
  STEPGRAPH_KERNEL Matrix In(const float* array, Index row) const {
    return {array + h.Start(head, h.step) + row * h.step, h.step, RowsFrom(row), h.depth};
  }
  STEPGRAPH_KERNEL Matrix Out(const float* array, Index row) const {
    return {array + h.Start(head, h.width()) + row * h.width(), h.width(), RowsFrom(row), h.depth};
  }
  STEPGRAPH_KERNEL int RowsFrom(Index row) const {
    return static_cast<int>(Lesser<Index>(h.length - row, kSide));
  }
  STEPGRAPH_KERNEL void Write(Matrix to, Fragment& sums) const {
    Store(const_cast<float*>(to.data), to, left, sums);
  }
  // A query's place in `log_sums`. Rows past the end get the last one's, and are never written.
  STEPGRAPH_KERNEL Index Query(Index row) const {
    return head * h.length + Lesser(row, h.length - 1);
  }

  Heads h;
  Index head, top, left;
};

// The longest tasks come first: those of the last queries, or of the first keys.
STEPGRAPH_KERNEL void ForTasks(Heads h, bool of_queries, auto f) {
  const Index slices = DivideUp(h.depth, kSide);
  const Index tiles = DivideUp(h.length, kSide);
  for (Index i = blockIdx.x; i < tiles * h.count() * slices; i += gridDim.x) {
    const Index tile = i / slices / h.count();
    f(Task{h, i / slices % h.count(), (of_queries ? tiles - 1 - tile : tile) * kSide,
           i % slices * kSide});
  }
}

STEPGRAPH_KERNEL void Forward(Task task, float* y, float* log_sums, const float* q, const float* k,
                              const float* v) {
  const float scale = task.h.scale();
  Fragment sums;
  Quad most = CudaLanes<4>::Repeat(-FLT_MAX);
  Quad total{};  // This thread's share.
  for (Index key = 0; key <= task.top; key += kSide) {
    Fragment scores = Dots(task.In(q, task.top), task.In(k, key));
    Quad next = most;
    scores.Each([&](int i, int j, float& score) {
      score = key < task.top || Column(j) <= Row(i) ? score * scale : -INFINITY;
      next[i] = fmaxf(next[i], score);
    });
    Four([&](int i) {
      next[i] = MergeOver(16, next[i], [](float a, float b) { return fmaxf(a, b); });
      const float shrink = ExpOf(most[i] - next[i]);
      total[i] *= shrink;
      Four([&](int j) { sums.at[i][j] *= shrink; });
    });
    most = next;
    scores.Each([&](int i, int, float& score) { total[i] += score = ExpOf(score - most[i]); });
    Mix(sums, scores, task.In(v, key), task.left);
  }
  Four([&](int i) {
    const float sum = MergeOver(16, total[i], [](float a, float b) { return a + b; });
    Four([&](int j) { sums.at[i][j] /= sum; });
    const Index row = task.top + Row(i);
    if (Across() == 0 && task.left == 0 && row < task.h.length)
      log_sums[task.Query(row)] = most[i] + logf(sum);
  });
  task.Write(task.Out(y, task.top), sums);
}

// It also leaves each query's dy · y in `levels`, for ToKeys.
STEPGRAPH_KERNEL void ToQueries(Task task, float* dq, float* levels, const float* dy,
                                const float* y, const float* log_sums, const float* q,
                                const float* k, const float* v) {
  const float scale = task.h.scale();
  Quad logs;
  Quad level;
  Four([&](int i) {
    const Index row = Lesser(task.top + Row(i), task.h.length - 1);
    float sum = 0;
    CudaCells{task.h.depth, Across(), 16}.Map([&](Index, float a, float b) { sum += a * b; },
                                              task.Out(dy, row).data, task.Out(y, row).data);
    level[i] = MergeOver(16, sum, [](float a, float b) { return a + b; });
    logs[i] = log_sums[task.Query(row)];
    if (Across() == 0 && task.left == 0 && row == task.top + Row(i))
      levels[task.Query(row)] = level[i];
  });
  Fragment sums;
  for (Index key = 0; key <= task.top; key += kSide) {
    Fragment scores = Dots(task.In(q, task.top), task.In(k, key));
    Fragment dscores = Dots(task.Out(dy, task.top), task.In(v, key));
    dscores.Each([&](int i, int j, float& dscore) {
      const float weight = ExpOf(scores.at[i][j] * scale - logs[i]);
      dscore = key < task.top || Column(j) <= Row(i) ? weight * (dscore - level[i]) * scale : 0;
    });
    Mix(sums, dscores, task.In(k, key), task.left);
  }
  task.Write(task.In(dq, task.top), sums);
}

// Here a tile's rows are keys, and its columns queries.
STEPGRAPH_KERNEL void ToKeys(Task task, float* dk, float* dv, const float* levels, const float* dy,
                             const float* log_sums, const float* q, const float* k,
                             const float* v) {
  const float scale = task.h.scale();
  Fragment key_sums;
  Fragment value_sums;
  for (Index query = task.top; query < task.h.length; query += kSide) {
    Fragment weights = Dots(task.In(k, task.top), task.In(q, query));
    weights.Each([&](int i, int j, float& score) {
      const Index row = query + Column(j);
      const bool sees = row >= task.top + Row(i) && row < task.h.length;
      score = sees ? ExpOf(score * scale - log_sums[task.Query(row)]) : 0;
    });
    Mix(value_sums, weights, task.Out(dy, query), task.left);
    Fragment dscores = Dots(task.In(v, task.top), task.Out(dy, query));
    dscores.Each([&](int i, int j, float& dscore) {
      dscore = weights.at[i][j] * (dscore - levels[task.Query(query + Column(j))]) * scale;
    });
    Mix(key_sums, dscores, task.In(q, query), task.left);
  }
  task.Write(task.In(dk, task.top), key_sums);
  task.Write(task.In(dv, task.top), value_sums);
}

}  // namespace stepgraph::kernels::tiles

static __global__ void __launch_bounds__(sg_kernels::kBlockThreads, 2)
    Attention(float* y, float* log_sums, const float* q, const float* k, const float* v,
              sg_kernels::Heads h) {
  using namespace sg_kernels::tiles;
  ForTasks(h, /*of_queries=*/true, [&](Task task) { Forward(task, y, log_sums, q, k, v); });
}

static __global__ void __launch_bounds__(sg_kernels::kBlockThreads, 1)
    AttentionBackwardQueries(float* dq, float* levels, const float* dy, const float* y,
                             const float* log_sums, const float* q, const float* k, const float* v,
                             sg_kernels::Heads h) {
  using namespace sg_kernels::tiles;
  ForTasks(h, /*of_queries=*/true,
           [&](Task task) { ToQueries(task, dq, levels, dy, y, log_sums, q, k, v); });
}

static __global__ void __launch_bounds__(sg_kernels::kBlockThreads, 1)
    AttentionBackwardKeys(float* dk, float* dv, const float* levels, const float* dy,
                          const float* log_sums, const float* q, const float* k, const float* v,
                          sg_kernels::Heads h) {
  using namespace sg_kernels::tiles;
  ForTasks(h, /*of_queries=*/false,
           [&](Task task) { ToKeys(task, dk, dv, levels, dy, log_sums, q, k, v); });
}

// NOLINTBEGIN(misc-definitions-in-headers): only kernels.cu includes this.
void sg_kernels::Attention::OnCuda(Device device, float* y, float* log_sums, const float* q,
                                   const float* k, const float* v, Heads h) {
  LaunchOwn(device, "Attention", ::Attention, tiles::ShapeOfHeads(h), y, log_sums, q, k, v, h);
}

void sg_kernels::AttentionBackward::OnCuda(Device device, float* dq, float* dk, float* dv,
                                           const float* dy, const float* y, const float* log_sums,
                                           const float* q, const float* k, const float* v,
                                           Heads h) {
  const Tensor levels = Tensor::Empty(device, {h.count(), h.length});
  const LaunchShape shape = tiles::ShapeOfHeads(h);
  LaunchOwn(device, "AttentionBackwardQueries", AttentionBackwardQueries, shape, dq, levels.data(),
            dy, y, log_sums, q, k, v, h);
  LaunchOwn(device, "AttentionBackwardKeys", AttentionBackwardKeys, shape, dk, dv, levels.data(),
            dy, log_sums, q, k, v, h);
}
// NOLINTEND(misc-definitions-in-headers)

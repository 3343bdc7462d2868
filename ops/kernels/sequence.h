#pragma once

#include "stepgraph/internal/ops/kernel.h"

namespace stepgraph::kernels {

struct Embed {
  STEPGRAPH_KERNEL static void Run(auto threads, float* y, const float* table,
                                   const void* index_data, bool wide, Index tokens, Index count,
                                   Index width) {
    const Integers indices{index_data, wide};
    threads.ForEachCell(tokens, width, [=](Index token, auto cells) {
      const Index index = indices[token];
      if (index < 0 || index >= count) {
        return cells.For([=](Index i) { y[token * width + i] = NAN; });
      }
      cells.For([=](Index i) { y[token * width + i] = table[index * width + i]; });
    });
  }
};

// Adds to the table's gradient in the tokens' order, without atomics. Row i of the table belongs to
// owner i % owners, which scans all tokens for those of its rows. `owners` is a power of two.
struct EmbedBackward {
  STEPGRAPH_KERNEL static void Run(auto threads, float* dtable, const float* dy,
                                   const void* index_data, bool wide, Index count, Index width,
                                   Index owners, LiveCount unpadded) {
    const Integers indices{index_data, wide};
    const Index tokens = unpadded.Load();
    threads.ForEachCell(owners, width, [=](Index owner, auto cells) {
      for (Index token = 0; token < tokens; ++token) {
        const Index index = indices[token];
        if ((index & (owners - 1)) != owner || index < 0 || index >= count) continue;
        cells.For([=](Index i) { dtable[index * width + i] += dy[token * width + i]; });
      }
    });
  }
};

// The softmax of each row of x * scale, where `scale` is positive. If `causal`, the rows are those
// of square matrices, and the result is zero to the right of the diagonal.
struct Softmax {
  STEPGRAPH_KERNEL static void Run(auto threads, float* y, const float* x, float scale, bool causal,
                                   Index rows, Index columns) {
    threads.ForEachRow(rows, columns, [=](Index row, auto team) {
      const float* in = x + row * columns;
      float* out = y + row * columns;
      const Index seen = causal ? row % columns + 1 : columns;
      const float most = team.Max(seen, [=](Index i) { return in[i]; });
      const float inverse =
          1 / team.Sum(seen, [=](Index i) { return out[i] = expf((in[i] - most) * scale); });
      team.For(columns, [=](Index i) { out[i] = i < seen ? out[i] * inverse : 0; });
    });
  }
};

struct SoftmaxBackward {
  STEPGRAPH_KERNEL static void Run(auto threads, float* dx, const float* dy, const float* y,
                                   float scale, Index rows, Index columns) {
    threads.ForEachRow(rows, columns, [=](Index row, auto team) {
      const Index first = row * columns;
      const float level = team.Sum(columns, [=](Index i) { return dy[first + i] * y[first + i]; });
      team.For(columns,
               [=](Index i) { dx[first + i] = (dy[first + i] - level) * y[first + i] * scale; });
    });
  }
};

}  // namespace stepgraph::kernels

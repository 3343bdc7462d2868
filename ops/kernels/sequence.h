#pragma once

#include "stepgraph/internal/ops/exponential.h"

namespace stepgraph::kernels {

struct Embed {
  STEPGRAPH_KERNEL static void Run(auto threads, float* y, const float* table,
                                   const void* index_data, bool wide, Index tokens, Index count,
                                   Index width) {
    const Integers indices{index_data, wide};
    threads.ForEachCell(tokens, width, [=](Index token, auto cells) {
      const Index index = indices[token];
      if (index < 0 || index >= count) {
        return cells.Map([](Index, float& out) { out = NAN; }, y + token * width);
      }
      cells.Map([](Index, float& out, float in) { out = in; }, y + token * width,
                table + index * width);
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
        cells.Map([](Index, float& sum, float g) { sum += g; }, dtable + index * width,
                  dy + token * width);
      }
    });
  }
};

// The softmax of each row. If `causal`, the rows are those
// of square matrices, and the result is zero to the right of the diagonal.
struct Softmax {
  static constexpr Index kReductions = 1;
  static constexpr Index kArrays = 2;

  STEPGRAPH_KERNEL static void Run(auto threads, float* y, const float* x, bool causal, Rows rows) {
    const Index n = rows.length;
    threads.ForEachRow(rows, [=](Index row, auto team) {
      const Index seen = causal ? row % n + 1 : n;
      const Pair exps = team.SumOfExps(seen, x + row * n);
      const float inverse = 1 / exps.second;
      const auto each = [=](Index i, float& out, float in) {
        out = i < seen ? ExpOf(in - exps.first) * inverse : 0;
      };
      team.Map(n, each, y + row * n, x + row * n);
    });
  }
};

struct SoftmaxBackward {
  static constexpr Index kReductions = 1;
  static constexpr Index kArrays = 3;

  STEPGRAPH_KERNEL static void Run(auto threads, float* dx, const float* dy, const float* y,
                                   Rows rows) {
    const Index n = rows.length;
    threads.ForEachRow(rows, [=](Index row, auto team) {
      const auto product = [](Index, float gradient, float p) { return gradient * p; };
      const float level = team.Sum(n, product, dy + row * n, y + row * n);
      const auto each = [=](Index, float& out, float gradient, float p) {
        out = (gradient - level) * p;
      };
      team.Map(n, each, dx + row * n, dy + row * n, y + row * n);
    });
  }
};

}  // namespace stepgraph::kernels

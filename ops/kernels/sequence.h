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

// Adds each token's row of dy to its row of the table's gradient.
struct EmbedBackward {
  STEPGRAPH_KERNEL static void Run(auto threads, float* dtable, const float* dy,
                                   const void* index_data, bool wide, Index /*tokens*/, Index count,
                                   Index width, LiveCount unpadded) {
    const Integers indices{index_data, wide};
    const Index real = unpadded.Load();
    threads.ForEach(width, [=](Index i) {
      for (Index token = 0; token < real; ++token) {
        const Index index = indices[token];
        if (index >= 0 && index < count) dtable[index * width + i] += dy[token * width + i];
      }
    });
  }

  static void OnCpu(float* dtable, const float* dy, const void* index_data, bool wide, Index tokens,
                    Index count, Index width, LiveCount unpadded);
  static void OnCuda(Device device, float* dtable, const float* dy, const void* index_data,
                     bool wide, Index tokens, Index count, Index width, LiveCount unpadded);
};

struct Softmax {
  static constexpr Index kReductions = 1;
  static constexpr Index kArrays = 2;

  STEPGRAPH_KERNEL static void Run(auto threads, float* y, const float* x, Rows rows) {
    const Index n = rows.length;
    threads.ForEachRow(rows, [=](Index row, auto team) {
      const Pair exps = team.SumOfExps(n, x + row * n);
      const float inverse = 1 / exps.second;
      const auto each = [=](Index, float& out, float in) {
        out = ExpOfNegative(in - exps.first) * inverse;
      };
      team.Map(n, each, y + row * n, x + row * n);
    });
  }

  static void OnCpu(float* y, const float* x, Rows rows);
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

struct LogSoftmax {
  static constexpr Index kReductions = 1;
  static constexpr Index kArrays = 2;

  STEPGRAPH_KERNEL static void Run(auto threads, float* y, const float* x, Rows rows) {
    const Index n = rows.length;
    threads.ForEachRow(rows, [=](Index row, auto team) {
      const Pair exps = team.SumOfExps(n, x + row * n);
      const float log_total = logf(exps.second);
      const auto each = [=](Index, float& out, float in) { out = in - exps.first - log_total; };
      team.Map(n, each, y + row * n, x + row * n);
    });
  }
};

struct LogSoftmaxBackward {
  static constexpr Index kReductions = 1;
  static constexpr Index kArrays = 3;

  STEPGRAPH_KERNEL static void Run(auto threads, float* dx, const float* dy, const float* y,
                                   Rows rows) {
    const Index n = rows.length;
    threads.ForEachRow(rows, [=](Index row, auto team) {
      const float total = team.Sum(n, [](Index, float gradient) { return gradient; }, dy + row * n);
      const auto each = [=](Index, float& out, float gradient, float log_p) {
        out = gradient - ExpOfNegative(log_p) * total;
      };
      team.Map(n, each, dx + row * n, dy + row * n, y + row * n);
    });
  }
};

}  // namespace stepgraph::kernels

#pragma once

#include "stepgraph/internal/ops/kernel.h"

// x is [rows, columns]. `moments` holds all means and then all inverse deviations: one of each for
// a column in batch norm, and for a row in layer norm. `partial` is two arrays of [parts, columns].
namespace stepgraph::kernels {

STEPGRAPH_KERNEL float RowsInPart(Index rows, Index length, Index part) {
  return static_cast<float>(Greater<Index>(0, Lesser(length, rows - part * length)));
}

// For each part and column: the mean, and the sum of squared differences from it. One pass gives
// both. It measures from the part's first row, so that a large mean costs the variance no digits.
struct PartMoments {
  STEPGRAPH_KERNEL static void Run(auto threads, float* partial, const float* x, Columns all,
                                   LiveCount unpadded) {
    all.rows = unpadded.Load();
    const Index length = all.PartLength();
    const auto origin = [=](Index part, Index column) {
      return x[Lesser(part * length, all.rows - 1) * all.columns + column];
    };
    const auto powers = [=](Index part, Index, Index column, float value) {
      const float shifted = value - origin(part, column);
      return Pair{shifted, shifted * shifted};
    };
    const auto store = [=](Index part, Index column, Pair sums) {
      const float shift = sums.first / Greater(RowsInPart(all.rows, length, part), 1.F);
      partial[part * all.columns + column] = origin(part, column) + shift;
      partial[(all.parts + part) * all.columns + column] =
          Greater(sums.second - shift * sums.first, 0.F);
    };
    if (all.rows > 0) threads.SumColumns(all, powers, store, x);
  }
};

// Combines the parts into `moments`, and updates the running statistics. In evaluation `partial` is
// null, and `moments` come from the running statistics.
struct ChannelMoments {
  STEPGRAPH_KERNEL static void Run(auto threads, float* moments, float* running_mean,
                                   float* running_var, Index* batches, const float* partial,
                                   float momentum, float epsilon, Index columns, Index parts,
                                   LiveCount unpadded) {
    const Index rows = unpadded.Load();
    const Index length = DivideUp(rows, parts);
    const bool training = partial != nullptr && rows > 0;
    if (training && threads.leader()) ++*batches;
    threads.ForEachRow({columns, parts}, [=](Index column, auto team) {
      const auto n = static_cast<float>(rows);
      float mean = 0;
      float squares = 0;
      if (training) {
        mean = team.Sum(parts, [=](Index part) {
          return partial[part * columns + column] * RowsInPart(rows, length, part);
        }) / n;
        squares = team.Sum(parts, [=](Index part) {
          const float shift = partial[part * columns + column] - mean;
          return partial[(parts + part) * columns + column] +
                 shift * shift * RowsInPart(rows, length, part);
        });
      }
      if (!team.leader()) return;
      moments[column] = training ? mean : running_mean[column];
      moments[columns + column] =
          1 / sqrtf((training ? squares / n : running_var[column]) + epsilon);
      if (!training) return;
      running_mean[column] += momentum * (mean - running_mean[column]);
      running_var[column] += momentum * (squares / fmaxf(n - 1, 1) - running_var[column]);
    });
  }
};

struct BatchNorm {
  STEPGRAPH_KERNEL static void Run(auto threads, float* y, const float* x, const float* moments,
                                   const float* weight, const float* bias, Index rows,
                                   Index columns, LiveCount unpadded) {
    const Index real = unpadded.Load();
    threads.ForEachCell(rows, columns, [=](Index row, auto cells) {
      const auto each = [=](Index, float& out, float in, float mean, float inverse, float w,
                            float b) { out = row < real ? (in - mean) * inverse * w + b : 0; };
      cells.Map(each, y + row * columns, x + row * columns, moments, moments + columns, weight,
                bias);
    });
  }
};

// For each part and column, the sums of dy times the normalised x, and of dy.
struct NormSums {
  STEPGRAPH_KERNEL static void Run(auto threads, float* partial, const float* dy, const float* x,
                                   const float* moments, bool by_row, Columns all) {
    const auto sum = [=](auto normalised) {
      const auto value = [=](Index, Index row, Index column, float gradient, float in) {
        return Pair{gradient * normalised(in, row, column), gradient};
      };
      const auto store = [=](Index part, Index column, Pair sums) {
        partial[part * all.columns + column] = sums.first;
        partial[(all.parts + part) * all.columns + column] = sums.second;
      };
      threads.SumColumns(all, value, store, dy, x);
    };
    if (by_row) {
      sum([=](float in, Index row, Index) {
        return (in - moments[row]) * moments[all.rows + row];
      });
    } else {
      sum([=](float in, Index, Index i) { return (in - moments[i]) * moments[all.columns + i]; });
    }
  }
};

// Adds up the parts into `sums`, [2, columns], and into the gradients that are wanted.
struct FinishNormSums {
  STEPGRAPH_KERNEL static void Run(auto threads, float* sums, float* dweight, bool add_weight,
                                   float* dbias, bool add_bias, const float* partial, Columns all) {
    const auto store = [=](Index which, Index column, float sum) {
      sums[which * all.columns + column] = sum;
      float* gradient = which == 0 ? dweight : dbias;
      if (gradient != nullptr) {
        gradient[column] = (which == 0 ? add_weight : add_bias) ? gradient[column] + sum : sum;
      }
    };
    threads.SumColumns(all, [](Index, Index, Index, float value) { return value; }, store, partial);
  }
};

struct BatchNormBackward {
  STEPGRAPH_KERNEL static void Run(auto threads, float* dx, const float* dy, const float* x,
                                   const float* moments, const float* weight, const float* sums,
                                   bool training, Index rows, Index columns, LiveCount unpadded) {
    const Index real = unpadded.Load();
    // Running statistics do not depend on x.
    const float share = training ? 1 / static_cast<float>(real) : 0;
    threads.ForEachCell(rows, columns, [=](Index row, auto cells) {
      const auto each = [=](Index, float& out, float gradient, float in, float mean, float inverse,
                            float w, float slope, float level) {
        const float normal = (in - mean) * inverse;
        out = row < real ? (gradient - share * (normal * slope + level)) * inverse * w : 0;
      };
      const Index first = row * columns;
      cells.Map(each, dx + first, dy + first, x + first, moments, moments + columns, weight, sums,
                sums + columns);
    });
  }
};

struct LayerNorm {
  static constexpr Index kReductions = 2;
  static constexpr Index kArrays = 2;

  STEPGRAPH_KERNEL static void Run(auto threads, float* y, float* moments, const float* x,
                                   const float* weight, const float* bias, float epsilon,
                                   Rows rows) {
    const Index columns = rows.length;
    const auto n = static_cast<float>(columns);
    threads.ForEachRow(rows, [=](Index row, auto team) {
      const float* in = x + row * columns;
      const float mean = team.Sum(columns, [](Index, float v) { return v; }, in) / n;
      const float variance =
          team.Sum(columns, [=](Index, float v) { return (v - mean) * (v - mean); }, in) / n;
      const float inverse = 1 / sqrtf(variance + epsilon);
      const auto each = [=](Index, float& out, float v, float w, float b) {
        out = (v - mean) * inverse * w + b;
      };
      team.Map(columns, each, y + row * columns, in, weight, bias);
      if (!team.leader()) return;
      moments[row] = mean;
      moments[rows.count + row] = inverse;
    });
  }
};

// It can add to dx, where a residual connection has usually left a gradient already.
struct LayerNormBackward {
  static constexpr Index kReductions = 1;
  static constexpr Index kArrays = 4;

  STEPGRAPH_KERNEL static void Run(auto threads, float* dx, bool add, const float* dy,
                                   const float* x, const float* moments, const float* weight,
                                   Rows rows) {
    const Index columns = rows.length;
    const float share = 1 / static_cast<float>(columns);
    threads.ForEachRow(rows, [=](Index row, auto team) {
      const Index first = row * columns;
      const float mean = moments[row];
      const float inverse = moments[rows.count + row];
      const auto terms = [=](Index, float gradient, float in, float w) {
        return Pair{gradient * w, gradient * w * (in - mean)};
      };
      const Pair sums = team.Sum(columns, terms, dy + first, x + first, weight);
      const float level = sums.first * share;
      const float slope = sums.second * inverse * share * inverse;
      const auto write = [&](bool adding) {
        const auto each = [=](Index, float& out, float gradient, float in, float w) {
          out = (adding ? out : 0) + (gradient * w - level - slope * (in - mean)) * inverse;
        };
        team.Map(columns, each, dx + first, dy + first, x + first, weight);
      };
      add ? write(true) : write(false);
    });
  }
};

}  // namespace stepgraph::kernels

#pragma once

#include "stepgraph/internal/ops/kernel.h"

// x is [rows, columns]. `moments` holds all means and then all inverse deviations: one of each for
// a column in batch norm, and for a row in layer norm. `partial` is two arrays of [parts, columns].
namespace stepgraph::kernels {

STEPGRAPH_KERNEL Index PartLength(Index rows, Index parts) { return (rows + parts - 1) / parts; }

STEPGRAPH_KERNEL float RowsInPart(Index rows, Index parts, Index part) {
  const Index left = rows - part * PartLength(rows, parts);
  return static_cast<float>(
      left < 0 ? 0 : (left < PartLength(rows, parts) ? left : PartLength(rows, parts)));
}

// For each part and column: the mean, and then the sum of squared differences from it. Centring
// before squaring keeps the variance precise when the mean is large.
struct PartMoments {
  STEPGRAPH_KERNEL static void Run(auto threads, float* partial, const float* x, Index columns,
                                   Index parts, LiveCount unpadded) {
    const Index rows = unpadded.Load();
    const Index length = PartLength(rows, parts);
    threads.SumColumns(
        rows, columns, parts, [=](Index row, Index column) { return x[row * columns + column]; },
        [=](Index part, Index column, float sum) {
          partial[part * columns + column] = sum / fmaxf(RowsInPart(rows, parts, part), 1);
        });
    threads.Barrier();
    const auto square = [=](Index row, Index column) {
      const float centred = x[row * columns + column] - partial[row / length * columns + column];
      return centred * centred;
    };
    threads.SumColumns(rows, columns, parts, square, [=](Index part, Index column, float sum) {
      partial[(parts + part) * columns + column] = sum;
    });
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
    const bool training = partial != nullptr && rows > 0;
    if (training && threads.leader()) ++*batches;
    threads.ForEachRow(columns, parts, [=](Index column, auto team) {
      const auto n = static_cast<float>(rows);
      float mean = 0;
      float squares = 0;
      if (training) {
        mean = team.Sum(parts, [=](Index part) {
          return partial[part * columns + column] * RowsInPart(rows, parts, part);
        }) / n;
        squares = team.Sum(parts, [=](Index part) {
          const float shift = partial[part * columns + column] - mean;
          return partial[(parts + part) * columns + column] +
                 shift * shift * RowsInPart(rows, parts, part);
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
      const Index first = row * columns;
      if (row >= real) return cells.For([=](Index i) { y[first + i] = 0; });
      cells.For([=](Index i) {
        y[first + i] = (x[first + i] - moments[i]) * moments[columns + i] * weight[i] + bias[i];
      });
    });
  }
};

// For each part and column, the sums of dy times the normalised x, and of dy.
struct NormSums {
  STEPGRAPH_KERNEL static void Run(auto threads, float* partial, const float* dy, const float* x,
                                   const float* moments, bool by_row, Index rows, Index columns,
                                   Index parts) {
    const auto sum = [=](Index first_part, auto value) {
      threads.SumColumns(rows, columns, parts, value, [=](Index part, Index column, float total) {
        partial[(first_part + part) * columns + column] = total;
      });
    };
    if (by_row) {
      sum(0, [=](Index row, Index i) {
        return dy[row * columns + i] * (x[row * columns + i] - moments[row]) * moments[rows + row];
      });
    } else {
      sum(0, [=](Index row, Index i) {
        return dy[row * columns + i] * (x[row * columns + i] - moments[i]) * moments[columns + i];
      });
    }
    sum(parts, [=](Index row, Index i) { return dy[row * columns + i]; });
  }
};

// Adds up the parts into `sums`, [2, columns], and into the gradients that are wanted.
struct FinishNormSums {
  STEPGRAPH_KERNEL static void Run(auto threads, float* sums, float* dweight, bool add_weight,
                                   float* dbias, bool add_bias, const float* partial, Index columns,
                                   Index parts) {
    threads.SumColumns(
        2 * parts, columns, 2,
        [=](Index row, Index column) { return partial[row * columns + column]; },
        [=](Index which, Index column, float sum) {
          sums[which * columns + column] = sum;
          float* gradient = which == 0 ? dweight : dbias;
          if (gradient != nullptr) {
            gradient[column] = (which == 0 ? add_weight : add_bias) ? gradient[column] + sum : sum;
          }
        });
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
      const Index first = row * columns;
      if (row >= real) return cells.For([=](Index i) { dx[first + i] = 0; });
      cells.For([=](Index i) {
        const float inverse = moments[columns + i];
        const float normal = (x[first + i] - moments[i]) * inverse;
        dx[first + i] =
            (dy[first + i] - share * (normal * sums[i] + sums[columns + i])) * inverse * weight[i];
      });
    });
  }
};

struct LayerNorm {
  STEPGRAPH_KERNEL static void Run(auto threads, float* y, float* moments, const float* x,
                                   const float* weight, const float* bias, float epsilon,
                                   Index rows, Index columns) {
    const auto n = static_cast<float>(columns);
    threads.ForEachRow(rows, columns, [=](Index row, auto team) {
      const float* in = x + row * columns;
      const float mean = team.Sum(columns, [=](Index i) { return in[i]; }) / n;
      const float variance =
          team.Sum(columns, [=](Index i) { return (in[i] - mean) * (in[i] - mean); }) / n;
      const float inverse = 1 / sqrtf(variance + epsilon);
      team.For(columns, [=](Index i) {
        y[row * columns + i] = (in[i] - mean) * inverse * weight[i] + bias[i];
      });
      if (!team.leader()) return;
      moments[row] = mean;
      moments[rows + row] = inverse;
    });
  }
};

struct LayerNormBackward {
  STEPGRAPH_KERNEL static void Run(auto threads, float* dx, const float* dy, const float* x,
                                   const float* moments, const float* weight, Index rows,
                                   Index columns) {
    const auto n = static_cast<float>(columns);
    threads.ForEachRow(rows, columns, [=](Index row, auto team) {
      const float mean = moments[row];
      const float inverse = moments[rows + row];
      const auto normal = [=](Index i) { return (x[row * columns + i] - mean) * inverse; };
      const auto gradient = [=](Index i) { return dy[row * columns + i] * weight[i]; };
      const float level = team.Sum(columns, gradient) / n;
      const float slope = team.Sum(columns, [=](Index i) { return gradient(i) * normal(i); }) / n;
      team.For(columns, [=](Index i) {
        dx[row * columns + i] = (gradient(i) - level - slope * normal(i)) * inverse;
      });
    });
  }
};

}  // namespace stepgraph::kernels

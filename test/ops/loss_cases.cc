#include <cmath>

#include "op_cases.h"
#include "stepgraph/ops.h"

namespace stepgraph {
namespace {

OpCase CrossEntropyCase(const std::string& name, std::int64_t rows, std::int64_t classes) {
  return {"cross_entropy_" + name,
          {{rows, classes}},
          [](auto& x, auto& labels) { return CrossEntropy(x[0], labels); },
          [=](auto& x, auto& labels, std::int64_t) {
            double sum = 0;
            for (std::int64_t row = 0; row < rows; ++row) {
              double total = 0;
              for (std::int64_t i = 0; i < classes; ++i) {
                total += std::exp(double{x[0][row * classes + i]});
              }
              sum += std::log(total) - x[0][row * classes + labels[row]];
            }
            return sum / static_cast<double>(rows);
          },
          {rows},
          classes};
}

OpCase PairCase(const std::string& name, Tensor (*loss)(const Tensor&, const Tensor&),
                double (*each)(double, double)) {
  OpCase op{name,
            {{5, 3}, {5, 3}},
            [=](auto& x, auto&) { return loss(x[0], x[1]); },
            [=](auto& x, auto&, std::int64_t) {
              double sum = 0;
              for (std::size_t i = 0; i < 15; ++i) sum += each(x[0][i], x[1][i]);
              return sum / 15;
            }};
  op.batched_inputs = 2;
  return op;
}

const OpCases kLossCases([]() -> std::vector<OpCase> {
  return {CrossEntropyCase("one", 1, 1),
          CrossEntropyCase("short", 300, 5),
          CrossEntropyCase("wide", 3, 300),
          CrossEntropyCase("many_blocks", 20, 900),
          PairCase("mean_squared_error", MeanSquaredError,
                   [](double a, double b) { return (a - b) * (a - b); }),
          PairCase("binary_cross_entropy", BinaryCrossEntropy,
                   [](double x, double y) {
                     const double p = 1 / (1 + std::exp(-x));
                     return -y * std::log(p) - (1 - y) * std::log(1 - p);
                   }),
          {"scaled_loss",
           {{4, 3}},
           [](auto& x, auto& labels) { return 3 * CrossEntropy(x[0], labels) + Mean(x[0]); },
           {},
           {4},
           3}};
});

}  // namespace
}  // namespace stepgraph

#include <algorithm>
#include <cmath>
#include <numbers>

#include "op_cases.h"
#include "stepgraph/ops/elementwise.h"

namespace stepgraph {
namespace {

OpCase Unary(const std::string& name, Tensor (*op)(const Tensor&), double (*expected)(double)) {
  return {name,
          {{3, 7}},
          [=](auto& x, auto&) { return op(x[0]); },
          [=](auto& x, auto&, std::int64_t i) { return expected(x[0][i]); }};
}

const OpCases kElementwiseCases([]() -> std::vector<OpCase> {
  return {
      Unary("relu", Relu, [](double x) { return std::max(x, 0.0); }),
      Unary("gelu", Gelu,
            [](double x) {
              return x / 2 *
                     (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
            }),
      Unary("tanh", Tanh, [](double x) { return std::tanh(x); }),
      Unary("sigmoid", Sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }),
      Unary("softplus", Softplus, [](double x) { return std::log1p(std::exp(x)); }),
      Unary(
          "softplus_far_out", [](const Tensor& x) { return Softplus(x * 1000) / 1000; },
          [](double x) { return std::max(x, 0.0); }),
      Unary("exp", Exp, [](double x) { return std::exp(x); }),
      Unary(
          "log_of_square", [](const Tensor& x) { return Log(Square(x)); },
          [](double x) { return std::log(x * x); }),
      Unary(
          "sqrt_of_square", [](const Tensor& x) { return Sqrt(x * x); },
          [](double x) { return std::abs(x); }),
      Unary(
          "clamp", [](const Tensor& x) { return Clamp(x, -0.05F, 0.7F); },
          [](double x) { return std::clamp(x, -0.05, 0.7); }),
      Unary(
          "with_numbers", [](const Tensor& x) { return (2 - -x) * 3 + 1 / x - 4; },
          [](double x) { return (2 + x) * 3 + 1 / x - 4; }),
      {"add_wide",
       {{2, 1031}, {2, 1031}},
       [](auto& x, auto&) { return x[0] + x[1] + x[0]; },
       [](auto& x, auto&, std::int64_t i) { return 2 * x[0][i] + x[1][i]; },
       {},
       1,
       2},
      {"subtract_row",
       {{3, 5}, {5}},
       [](auto& x, auto&) { return x[0] - x[1]; },
       [](auto& x, auto&, std::int64_t i) { return x[0][i] - x[1][i % 5]; }},
      {"multiply_both_broadcast",
       {{3, 1, 4}, {5, 1}},
       [](auto& x, auto&) { return x[0] * x[1]; },
       [](auto& x, auto&, std::int64_t i) { return x[0][i / 20 * 4 + i % 4] * x[1][i / 4 % 5]; }},
      {"divide_by_value",
       {{3, 2}, {}},
       [](auto& x, auto&) { return x[0] / x[1]; },
       [](auto& x, auto&, std::int64_t i) { return x[0][i] / x[1][0]; }},
      {"divide_by_batch",
       {{3, 2}, {1, 2}},
       [](auto& x, auto&) { return x[1] / x[0]; },
       [](auto& x, auto&, std::int64_t i) { return x[1][i % 2] / x[0][i]; }},
  };
});

}  // namespace
}  // namespace stepgraph

#include <algorithm>
#include <cmath>
#include <numbers>

#include "op_cases.h"
#include "stepgraph/ops/cast.h"
#include "stepgraph/ops/elementwise.h"

namespace stepgraph {
namespace {

OpCase Unary(const std::string& name, Tensor (*op)(const Tensor&), double (*expected)(double)) {
  return {name,
          {{3, 7}},
          [=](auto& x, auto&) { return op(x[0]); },
          [=](auto& x, auto&, std::int64_t i) { return expected(x[0][i]); }};
}

// The second input is a row, which is long enough for vectors and has a tail.
OpCase WithRow(const std::string& name, Tensor (*op)(const Tensor&, const Tensor&),
               double (*expected)(double, double)) {
  return {name,
          {{3, 23}, {23}},
          [=](auto& x, auto&) { return op(x[0], x[1]); },
          [=](auto& x, auto&, std::int64_t i) { return expected(x[0][i], x[1][i % 23]); }};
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
      Unary("abs", Abs, [](double x) { return std::abs(x); }),
      Unary(
          "through_float64",
          [](const Tensor& x) { return Cast(Cast(x, DType::kFloat64), DType::kFloat32); },
          [](double x) { return x; }),
      Unary(
          "constants",
          [](const Tensor& x) { return FullLike(x, 2) * x + Full(x.device(), {7}, 3); },
          [](double x) { return 2 * x + 3; }),
      Unary(
          "masked",
          [](const Tensor& x) {
            return Where(Cast(x > 0, DType::kBool), x, -5) + (x <= 0) + 2 * (x >= 2) + 4 * (x < 0);
          },
          [](double x) { return x > 0 ? x : 0; }),
      Unary(
          "maximum_of_equals", [](const Tensor& x) { return Maximum(x, x * 1) + Equal(x, x); },
          [](double x) { return x + 1; }),
      WithRow("maximum", Maximum, [](double a, double b) { return std::max(a, b); }),
      WithRow("minimum", Minimum, [](double a, double b) { return std::min(a, b); }),
      WithRow(
          "where", [](const Tensor& a, const Tensor& b) { return Where(a < b, a * 3, b); },
          [](double a, double b) { return a < b ? 3 * a : b; }),
      {"multiply_by_column",
       {{3, 2, 37}, {3, 2, 1}},
       [](auto& x, auto&) { return x[1] * x[0]; },
       [](auto& x, auto&, std::int64_t i) { return x[0][i] * x[1][i / 37]; },
       {},
       1,
       2},
      {"add_alternating_axes",
       {{2, 1, 3, 1, 2}, {4, 1, 5, 1}},
       [](auto& x, auto&) { return x[0] + x[1]; },
       [](auto& x, auto&, std::int64_t i) {
         return x[0][i / 120 * 6 + i / 10 % 3 * 2 + i % 2] + x[1][i / 30 % 4 * 5 + i / 2 % 5];
       }},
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

#include <algorithm>

#include "op_cases.h"
#include "stepgraph/ops/elementwise.h"
#include "stepgraph/ops/linear.h"
#include "stepgraph/ops/random.h"

namespace stepgraph {
namespace {

OpCase LinearCase(const std::string& name, const Shape& x, std::int64_t outputs, bool bias,
                  Fused then) {
  const std::int64_t inputs = x[-1];
  std::vector<Shape> shapes = {x, {outputs, inputs}};
  if (bias) shapes.push_back({outputs});
  return {"linear_" + name, shapes,
          [=](auto& in, auto&) { return Linear(in[1], bias ? in[2] : Tensor())(in[0], then); },
          [=](auto& in, auto&, std::int64_t i) {
            double sum = bias ? in[2][i % outputs] : 0;
            for (std::int64_t k = 0; k < inputs; ++k) {
              sum += in[0][i / outputs * inputs + k] * in[1][i % outputs * inputs + k];
            }
            return then == Fused::kRelu ? std::max(sum, 0.0) : sum;
          }};
}

const OpCases kLinearCases([]() -> std::vector<OpCase> {
  return {
      LinearCase("one", {1, 1}, 1, true, Fused::kNothing),
      LinearCase("odd_relu", {5, 13}, 7, true, Fused::kRelu),
      LinearCase("no_bias_relu", {3, 2, 4}, 33, false, Fused::kRelu),
      LinearCase("wide", {3, 600}, 300, true, Fused::kNothing),
      LinearCase("tall", {2100, 2}, 3, true, Fused::kNothing),
      LinearCase("empty", {0, 3}, 2, true, Fused::kRelu),
      {"shared_weight",
       {{4, 3}, {3, 3}, {3}},
       [](auto& x, auto&) { return Linear(x[1], x[2])(Linear(x[1], x[2])(x[0])); }},
      {"value_used_twice",
       {{3, 3}, {3, 3}},
       [](auto& x, auto&) {
         const Tensor y = Linear(x[1])(x[0]);
         return Linear(y)(y.Reshape({-1}).Reshape({3, 3}));
       },
       {},
       {},
       1,
       0},
      {"own_weight",
       {{3, 4}},
       [](auto& x, auto&) {
         const Tensor y = Tanh(x[0]);
         return Linear(y)(y);
       },
       {},
       {},
       1,
       0},
      {"unused_input",
       {{2, 2}, {5}},
       [](auto& x, auto&) { return x[0].Flatten(); },
       [](auto& x, auto&, std::int64_t i) { return x[0][i]; }},
      {"dropout", {{3, 347}}, [](auto& x, auto&) { return Dropout(x[0], 0.25F); }},
  };
});

}  // namespace
}  // namespace stepgraph

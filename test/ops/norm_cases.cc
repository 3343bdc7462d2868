#include <cmath>

#include "op_cases.h"
#include "stepgraph/ops/norm.h"

namespace stepgraph {
namespace {

// Normalises element i among those from `first`, `step` apart.
double Normalised(const std::vector<float>& x, std::int64_t i, std::int64_t first,
                  std::int64_t step, std::int64_t count) {
  double mean = 0;
  double squares = 0;
  for (std::int64_t k = 0; k < count; ++k) mean += x[first + k * step] / static_cast<double>(count);
  for (std::int64_t k = 0; k < count; ++k) squares += std::pow(x[first + k * step] - mean, 2);
  return (x[i] - mean) / std::sqrt(squares / static_cast<double>(count) + 1e-5);
}

OpCase Batch(const std::string& name, const Shape& shape, bool training) {
  const std::int64_t features = shape[-1];
  OpCase op{"batch_norm_" + name, {shape, {features}, {features}}};
  op.make = [=](Parameters& parameters) {
    return [=, layer = BatchNorm(parameters, "norm", features)](auto& x, auto&) {
      BatchNorm norm = layer;
      norm.weight = x[1];
      norm.bias = x[2];
      return norm(x[0], training);
    };
  };
  op.expected = [=](auto& x, auto&, std::int64_t i) {
    const double normal =
        training ? Normalised(x[0], i, i % features, features, shape.elements() / features)
                 : x[0][i] / std::sqrt(1 + 1e-5);
    return normal * x[1][i % features] + x[2][i % features];
  };
  return op;
}

OpCase Layer(const std::string& name, const Shape& shape) {
  const std::int64_t features = shape[-1];
  OpCase op{"layer_norm_" + name, {shape, {features}, {features}}};
  op.make = [=](Parameters& parameters) {
    return [layer = LayerNorm(parameters, "norm", features)](auto& x, auto&) {
      LayerNorm norm = layer;
      norm.weight = x[1];
      norm.bias = x[2];
      return norm(x[0]);
    };
  };
  op.expected = [=](auto& x, auto&, std::int64_t i) {
    return Normalised(x[0], i, i - i % features, 1, features) * x[1][i % features] +
           x[2][i % features];
  };
  return op;
}

OpCase WithTiedBias() {
  OpCase op{"layer_norm_tied", {{3, 5}, {5}}};
  op.make = [](Parameters& parameters) {
    return [layer = LayerNorm(parameters, "norm", 5)](auto& x, auto&) {
      LayerNorm norm = layer;
      norm.weight = norm.bias = x[1].Reshape({5});
      return norm(x[0]);
    };
  };
  return op;
}

const OpCases kNormCases([]() -> std::vector<OpCase> {
  return {Batch("small", {5, 3}, true),
          Batch("parts", {7, 10, 11, 2}, true),
          Batch("wide", {4, 270}, true),
          Batch("one_feature", {9, 1}, true),
          Batch("evaluating", {3, 4}, false),
          Layer("odd", {2, 3, 5}),
          Layer("wide", {3, 300}),
          Layer("tall", {530, 3}),
          WithTiedBias()};
});

}  // namespace
}  // namespace stepgraph

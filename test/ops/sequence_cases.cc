#include <cmath>

#include "op_cases.h"
#include "stepgraph/ops/elementwise.h"
#include "stepgraph/ops/layout.h"
#include "stepgraph/ops/linear.h"
#include "stepgraph/ops/sequence.h"

namespace stepgraph {
namespace {

OpCase Lookup(const std::string& name, std::int64_t count, std::int64_t width,
              const Shape& tokens) {
  OpCase op{"embedding_" + name,
            {{count, width}},
            [](auto& x, auto& indices) { return Embedding(x[0])(indices); },
            [=](auto& x, auto& indices, std::int64_t i) {
              return x[0][indices[i / width] * width + i % width];
            },
            tokens,
            count};
  op.batched_inputs = 0;
  return op;
}

OpCase Attention(const std::string& name, const Shape& shape, std::int64_t heads) {
  const std::int64_t width = shape[2];
  const std::int64_t depth = width / heads;
  OpCase op{"attention_" + name,
            {shape, shape, shape},
            [=](auto& x, auto&) { return CausalAttention(x[0], x[1], x[2], heads); },
            [=](auto& x, auto&, std::int64_t i) {
              const std::int64_t row = i / width;
              const std::int64_t head = i % width / depth * depth;
              double total = 0;
              double mixed = 0;
              for (std::int64_t other = row - row % shape[1]; other <= row; ++other) {
                double score = 0;
                for (std::int64_t k = head; k < head + depth; ++k) {
                  score += x[0][row * width + k] * x[1][other * width + k];
                }
                const double weight = std::exp(score / std::sqrt(depth));
                total += weight;
                mixed += weight * x[2][other * width + i % width];
              }
              return mixed / total;
            }};
  op.batched_inputs = 3;
  return op;
}

OpCase SoftmaxCase(const std::string& name, std::int64_t rows, std::int64_t n) {
  return {"softmax_" + name,
          {{rows, n}},
          [](auto& x, auto&) { return Softmax(x[0] + 100); },
          [=](auto& x, auto&, std::int64_t i) {
            double total = 0;
            for (std::int64_t k = i - i % n; k < i - i % n + n; ++k) total += std::exp(x[0][k]);
            return std::exp(x[0][i]) / total;
          }};
}

// Each operand has one matrix, or one for each of the result's.
OpCase Product(const std::string& name, const Shape& a, const Shape& b,
               std::size_t batched_inputs) {
  const std::int64_t m = a[-2];
  const std::int64_t k = a[-1];
  const std::int64_t n = b[-1];
  OpCase op{"matmul_" + name,
            {a, b},
            [](auto& x, auto&) { return MatMul(x[0], x[1]); },
            [=](auto& x, auto&, std::int64_t i) {
              double sum = 0;
              for (std::int64_t j = 0; j < k; ++j) {
                sum += x[0][(i / n * k + j) % a.elements()] *
                       x[1][((i / n / m * k + j) * n + i % n) % b.elements()];
              }
              return sum;
            }};
  op.batched_inputs = batched_inputs;
  return op;
}

const OpCases kSequenceCases([]() -> std::vector<OpCase> {
  return {
      Lookup("repeats", 3, 5, {4, 6}),
      Lookup("large", 300, 2, {90}),
      Lookup("wide", 7, 300, {3, 5}),
      Lookup("one_row", 1, 1, {700}),
      Attention("one", {1, 1, 1}, 1),
      Attention("odd", {2, 5, 6}, 2),
      Attention("long", {1, 37, 3}, 3),
      Attention("several_tiles", {1, 131, 8}, 2),
      Attention("deep", {2, 3, 71}, 1),
      Attention("empty", {2, 0, 4}, 2),
      {"attention_together",
       {{2, 9, 36}},
       [](auto& x, auto&) {
         const auto third = [&](int i) { return Slice(x[0], -1, 12 * i, 12 * i + 12); };
         return 2 * CausalAttention(x[0], 3) - CausalAttention(third(0), third(1), third(2), 3);
       },
       [](auto& x, auto& indices, std::int64_t i) {
         OpCase::Values thirds(3);
         for (std::size_t k = 0; k < x[0].size(); ++k) thirds[k / 12 % 3].push_back(x[0][k]);
         return Attention("", {2, 9, 12}, 3).expected(thirds, indices, i);
       }},
      SoftmaxCase("short", 70, 3),
      SoftmaxCase("odd", 3, 41),
      SoftmaxCase("long", 2, 1501),
      {"log_softmax",
       {{3, 41}},
       [](auto& x, auto&) { return LogSoftmax(x[0]); },
       [](auto& x, auto&, std::int64_t i) {
         return std::log(SoftmaxCase("", 3, 41).expected(x, {}, i));
       }},
      Product("plain", {3, 5}, {5, 7}, 1),
      Product("shared_right", {2, 3, 4}, {4, 1}, 1),
      Product("batched", {3, 2, 3, 5}, {3, 2, 5, 4}, 2),
      Product("broadcast_left", {3, 5}, {4, 5, 2}, 0),
      Product("nothing_to_sum", {2, 0}, {0, 3}, 1),
      {"matmul_with_itself",
       {{2, 3, 4}},
       [](auto& x, auto&) { return MatMul(x[0], Transpose(x[0])); }},
  };
});

}  // namespace
}  // namespace stepgraph

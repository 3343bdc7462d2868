#include <cmath>

#include "op_cases.h"
#include "stepgraph/ops/layout.h"
#include "stepgraph/ops/recurrent.h"

namespace stepgraph {
namespace {

// The inputs are x, the starting hidden state and cell, and the layer's four weights. A row of the
// result is every hidden state, the last one again, and the last cell.
OpCase Recurrence(const std::string& name, const Shape& x, std::int64_t width, bool starts) {
  const std::int64_t length = x[1];
  const std::int64_t inputs = x[2];
  OpCase op{"lstm_" + name,
            {x,
             {x[0], width},
             {x[0], width},
             {4 * width, inputs},
             {4 * width, width},
             {4 * width},
             {4 * width}}};
  op.batched_inputs = 3;
  op.make = [=](Parameters& parameters) {
    return [starts, layer = Lstm(parameters, "lstm", inputs, width)](auto& in, auto&) {
      Lstm lstm = layer;
      lstm.weight_ih = in[3];
      lstm.weight_hh = in[4];
      lstm.bias_ih = in[5];
      lstm.bias_hh = in[6];
      const auto [all, last] = starts ? lstm(in[0], {in[1], in[2]}) : lstm(in[0]);
      return Concat({all.Flatten(), last.hidden, last.cell}, 1);
    };
  };
  op.expected = [=](auto& in, auto&, std::int64_t wanted) {
    const std::int64_t row = wanted / width / (length + 2);
    const std::int64_t place = wanted / width % (length + 2);
    std::vector<double> hidden(width);
    std::vector<double> cell(width);
    for (std::int64_t i = 0; starts && i < width; ++i) {
      hidden[i] = in[1][row * width + i];
      cell[i] = in[2][row * width + i];
    }
    for (std::int64_t t = 0; t <= std::min(place, length - 1); ++t) {
      const auto gate = [&, before = hidden](std::int64_t g) {
        double sum = in[5][g] + in[6][g];
        for (std::int64_t k = 0; k < inputs; ++k)
          sum += in[3][g * inputs + k] * in[0][(row * length + t) * inputs + k];
        for (std::int64_t k = 0; k < width; ++k) sum += in[4][g * width + k] * before[k];
        return sum;
      };
      const auto open = [&](std::int64_t g) { return 1 / (1 + std::exp(-gate(g))); };
      for (std::int64_t i = 0; i < width; ++i) {
        cell[i] = open(width + i) * cell[i] + open(i) * std::tanh(gate(2 * width + i));
        hidden[i] = open(3 * width + i) * std::tanh(cell[i]);
      }
    }
    return (place > length ? cell : hidden)[wanted % width];
  };
  return op;
}

const OpCases kRecurrentCases([]() -> std::vector<OpCase> {
  return {Recurrence("one_step", {1, 1, 2}, 1, true), Recurrence("from_zeros", {2, 3, 5}, 3, false),
          Recurrence("from_a_state", {3, 4, 2}, 8, true)};
});

}  // namespace
}  // namespace stepgraph

#pragma once

#include "stepgraph/internal/ops/exponential.h"

// One time step of an LSTM. A row of `gates` holds the input, forget, candidate and output gates.
namespace stepgraph::kernels {

// It replaces the gates by their activations, which the backward pass needs.
struct LstmCell {
  STEPGRAPH_KERNEL static void Run(auto threads, float* hidden, float* cell, float* gates,
                                   const float* cell_before, Index rows, Index width) {
    const auto each = [](Index, float& h, float& c, float& input, float& forget, float& candidate,
                         float& output, float before) {
      input = Logistic(input);
      forget = Logistic(forget);
      candidate = TanhOf(candidate);
      output = Logistic(output);
      c = forget * before + input * candidate;
      h = output * TanhOf(c);
    };
    threads.ForEachCell(rows, width, [=](Index row, auto cells) {
      const Index first = row * width;
      float* gate = gates + 4 * first;
      cells.Map(each, hidden + first, cell + first, gate, gate + width, gate + 2 * width,
                gate + 3 * width, cell_before + first);
    });
  }
};

// It replaces those activations by the gates' gradients, and `dcell` by that of the step before.
// The hidden state's gradient is the sum of `dy` and of `dhidden`, which comes from the step after.
struct LstmCellBackward {
  STEPGRAPH_KERNEL static void Run(auto threads, float* gates, float* dcell, const float* dy,
                                   const float* dhidden, const float* cell,
                                   const float* cell_before, Index rows, Index width) {
    const auto each = [](Index, float& input, float& forget, float& candidate, float& output,
                         float& dc, float from_above, float from_later, float c, float before) {
      const float dh = from_above + from_later;
      const float squashed = TanhOf(c);
      const float total = dc + dh * output * (1 - squashed * squashed);
      const float dcandidate = total * input * (1 - candidate * candidate);
      dc = total * forget;
      input = total * candidate * input * (1 - input);
      forget = total * before * forget * (1 - forget);
      candidate = dcandidate;
      output = dh * squashed * output * (1 - output);
    };
    threads.ForEachCell(rows, width, [=](Index row, auto cells) {
      const Index first = row * width;
      float* gate = gates + 4 * first;
      cells.Map(each, gate, gate + width, gate + 2 * width, gate + 3 * width, dcell + first,
                dy + first, dhidden + first, cell + first, cell_before + first);
    });
  }
};

}  // namespace stepgraph::kernels

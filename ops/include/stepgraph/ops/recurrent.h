#pragma once

#include <cstdint>
#include <string>

#include "stepgraph/ops/parameters.h"

namespace stepgraph {

// One layer of PyTorch's LSTM, with its names, order of gates and initialisation. Each time step is
// a product and one kernel, forward and backward.
struct Lstm {
  // Each is [batch, width].
  struct Memory {
    Tensor hidden, cell;
  };
  struct Output {
    Tensor all;  // The hidden state after each time step: [batch, length, width].
    Memory last;
  };

  Lstm(Parameters& parameters, const std::string& name, std::int64_t inputs, std::int64_t width);

  // x is [batch, length, inputs]. What `start` leaves undefined is zeros. It is copied, so Assign
  // may carry `last` over to it before Backward.
  Output operator()(const Tensor& x, const Memory& start = {}) const;

  Tensor weight_ih;  // [4 * width, inputs]
  Tensor weight_hh;  // [4 * width, width]
  Tensor bias_ih;
  Tensor bias_hh;
};

}  // namespace stepgraph

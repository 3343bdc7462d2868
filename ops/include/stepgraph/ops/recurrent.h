#pragma once

/// @file
/// Recurrent layers.

#include <cstdint>
#include <string>

#include "stepgraph/ops/parameters.h"

namespace stepgraph {

/// One layer of PyTorch's LSTM, with its names, order of gates and initialisation. Each time step
/// is a product and one kernel, forward and backward.
///
/// @code
/// const sg::Lstm lstm(parameters, "lstm", 64, 128);
/// const auto [all, last] = lstm(x);
/// @endcode
///
/// @throws Error kInvalidArgument for sizes that do not fit, and as Parameters::Add does.
struct Lstm {
  /// What one time step passes to the next.
  struct Memory {
    Tensor hidden;  ///< [batch, width]
    Tensor cell;    ///< [batch, width]
  };
  /// What the layer gives.
  struct Output {
    Tensor all;   ///< The hidden state after each time step: [batch, length, width].
    Memory last;  ///< After the last time step.
  };

  /// Adds its four weights to the parameters, under `name`.
  Lstm(Parameters& parameters, const std::string& name, std::int64_t inputs, std::int64_t width);

  /// x is [batch, length, inputs]. What `start` leaves undefined is zeros. It is copied, so Assign
  /// may carry `last` over to it before Backward.
  Output operator()(const Tensor& x, const Memory& start = {}) const;

  Tensor weight_ih;  ///< [4 * width, inputs]
  Tensor weight_hh;  ///< [4 * width, width]
  Tensor bias_ih;    ///< [4 * width]
  Tensor bias_hh;    ///< [4 * width]
};

}  // namespace stepgraph

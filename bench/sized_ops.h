#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "stepgraph/ops/parameters.h"

// Uses of the ops that together run every kernel. The benchmarks time them, and a test on the
// simulator counts their work.
namespace stepgraph::bench {

struct SizedOp {
  // What one pass must do: bytes to move, each counted once, or floating-point operations.
  struct Amount {
    double forward;
    double backward;  // 0 if it has no backward pass, or one without kernels.
  };
  using Function = std::function<Tensor()>;

  std::string name;
  Amount amount;
  // Makes what the op needs, outside a step. Then the result is called inside one.
  std::function<Function(Parameters&)> make;
  bool is_product = false;
};

// Most of them read a matrix of these sizes.
// `rows * width` must be a multiple of 2^15, and `width` a multiple of 8.
std::vector<SizedOp> SizedOps(std::int64_t rows, std::int64_t width);

// Runs the backward pass from `y`, with a gradient that is already in memory.
void BackwardFrom(const Tensor& y, const Tensor& gradient);

}  // namespace stepgraph::bench

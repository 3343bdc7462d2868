#pragma once

#include "stepgraph/internal/ops/kernel.h"

namespace stepgraph::kernels {

// sum = a * factor + b. `sum` may be `b`. Without `factor` it is 1, and without `b`, 0.
struct ScaleAndAdd {
  STEPGRAPH_KERNEL static void Run(auto threads, float* sum, const float* a, const float* factor,
                                   const float* b, Index n) {
    const float by = factor != nullptr ? *factor : 1;
    if (b == nullptr) {
      threads.Map(n, [=](Index, float& to, float x) { to = x * by; }, sum, a);
    } else {
      threads.Map(n, [=](Index, float& to, float x, float y) { to = x * by + y; }, sum, a, b);
    }
  }
};

}  // namespace stepgraph::kernels

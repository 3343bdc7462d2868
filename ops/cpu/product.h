#pragma once

#include "stepgraph/internal/ops/kernel.h"

namespace stepgraph::kernels {

// c[m, n] = a[m, k] · b[k, n] on one thread, for matrices that may be parts of larger ones.
// No size is 0.
struct Product {
  struct Operand {
    const float* At(Index row, Index column) const {
      return data + (transposed ? column * step + row : row * step + column);
    }

    const float* data;
    Index step;               // Between the rows as they are stored.
    bool transposed = false;  // It is stored as [k, m] or [n, k].
  };

  void Run() const;

  Index m, n, k;
  Operand a, b;
  float* c;
  Index c_step;
  bool add = false;             // Whether to add to what c holds.
  const float* bias = nullptr;  // [n]
  bool relu = false;
};

}  // namespace stepgraph::kernels

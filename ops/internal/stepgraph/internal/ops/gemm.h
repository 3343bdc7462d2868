#pragma once

#include <cstdint>

#include "stepgraph/engine/stream.h"

namespace stepgraph {

// c[m, n] = a[m, k] · b[k, n], row-major and packed, for each of `batches`.
struct Gemm {
  struct Operand {
    const float* data;
    bool transposed = false;  // It is stored as [k, m] or [n, k].
  };

  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  Operand a;
  Operand b;
  float* c;
  bool add = false;             // Whether to add to what c holds.
  const float* bias = nullptr;  // [n]
  bool relu = false;
  std::int64_t batches = 1;
};

// Queues the product on the current stream.
void Multiply(Device device, const Gemm& gemm);

// The two products of a linear layer's backward pass, dzᵀ · x and dz · weight, which the CPU may
// run side by side. A product whose `c` is null is skipped.
void MultiplyBoth(Device device, const Gemm& dweight, const Gemm& dx);

bool Tf32Allowed();

// These need sizes above 0. MultiplyOnCuda returns whether it also applied the bias and the ReLU.
void MultiplyOnCpu(const Stream& stream, const Gemm& gemm);
void MultiplyBothOnCpu(const Stream& stream, const Gemm& dweight, const Gemm& dx);
bool MultiplyOnCuda(const Stream& stream, const Gemm& gemm);

}  // namespace stepgraph

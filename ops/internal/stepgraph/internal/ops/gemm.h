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
  bool add = false;             // To what c holds.
  const float* bias = nullptr;  // [n]
  bool relu = false;
  std::int64_t batches = 1;
};

// Queues it on the current stream.
void Multiply(Device device, const Gemm& gemm);

// A linear layer's dzᵀ · x and dz · weight. The CPU gives each a thread of its own where that is
// better than sharing each out. One without a `c` is left out.
void MultiplyBoth(Device device, const Gemm& dweight, const Gemm& dx);

bool Tf32Allowed();

// The libraries. No size is 0. CUDA returns whether it applied the bias and the ReLU.
void MultiplyOnCpu(const Stream& stream, const Gemm& gemm);
void MultiplyBothOnCpu(const Stream& stream, const Gemm& dweight, const Gemm& dx);
bool MultiplyOnCuda(const Stream& stream, const Gemm& gemm);

}  // namespace stepgraph

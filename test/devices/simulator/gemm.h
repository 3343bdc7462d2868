#pragma once

#include <cublas_v2.h>

#include <cstdint>
#include <span>

#include "cuda_sim/rules/machine.h"
#include "cuda_sim/rules/streams.h"

namespace cuda_sim {

// Column-major, as cuBLAS has it.
struct Matrix {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t leading = 0;
  std::int32_t batches = 1;
  std::int64_t batch_stride = 0;
  const float* data = nullptr;
  bool transposed = false;

  std::int64_t op_rows() const { return transposed ? columns : rows; }
  std::int64_t op_columns() const { return transposed ? rows : columns; }
};

// d = relu(alpha * op(a) * op(b) + beta * c + bias)
struct Gemm {
  Matrix a, b, c, d;
  float alpha = 1;
  float beta = 0;
  const float* bias = nullptr;
  bool relu = false;
  bool relu_hides_nans = false;
  std::span<std::byte> workspace;
  bool tf32 = false;  // The operands are rounded to ten bits of mantissa first.

  void ExpectConsistent() const;
  // A long product is split over two kernels, which pass their sums through this much workspace.
  std::size_t WorkspaceWanted() const;
};

void SubmitGemm(CUstream_st& stream, const Gemm& gemm);

// A library call: the simulator's errors become cuBLAS's.
cublasStatus_t LibraryCall(std::string_view function, const auto& body) {
  switch (DriverCall(function, body)) {
    case cudaSuccess:
      return CUBLAS_STATUS_SUCCESS;
    case cudaErrorInvalidValue:
      return CUBLAS_STATUS_INVALID_VALUE;
    case cudaErrorMemoryAllocation:
      return CUBLAS_STATUS_ALLOC_FAILED;
    case cudaErrorNotSupported:
      return CUBLAS_STATUS_NOT_SUPPORTED;
    default:
      return CUBLAS_STATUS_EXECUTION_FAILED;
  }
}

}  // namespace cuda_sim

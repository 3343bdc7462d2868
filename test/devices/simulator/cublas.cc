// As much of cuBLAS as a hand-written training loop uses.

#include <cublas_v2.h>

#include "gemm.h"

// NOLINTNEXTLINE(readability-identifier-naming): the toolkit's name for it.
struct cublasContext {
  cudaStream_t stream = nullptr;
  std::span<std::byte> workspace;
  bool tf32 = false;
};

using namespace cuda_sim;

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return LibraryCall(__func__, [&] {
    UnsafeCall();
    *handle = NewHandle<cublasContext>();
  });
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  return LibraryCall(__func__, [&] {
    UnsafeCall();
    DeleteHandle(handle);
  });
}

// Setting the stream always discards the workspace.
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return LibraryCall(__func__, [&] { Use(handle) = {stream, {}, handle->tf32}; });
}

cublasStatus_t cublasGetStream(cublasHandle_t handle, cudaStream_t* stream) {
  return LibraryCall(__func__, [&] { *stream = Use(handle).stream; });
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return LibraryCall(__func__, [&] { Use(handle).tf32 = mode == CUBLAS_TF32_TENSOR_OP_MATH; });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  return LibraryCall(__func__, [&] {
    Expect(reinterpret_cast<std::uintptr_t>(workspace) % 256 == 0);
    Use(handle).workspace = {static_cast<std::byte*>(workspace), bytes};
  });
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                           int m, int n, int k, const float* alpha, const float* a, int lda,
                           const float* b, int ldb, const float* beta, float* c, int ldc) {
  return cublasSgemmStridedBatched(handle, op_a, op_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta,
                                   c, ldc, 0, 1);
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t op_a,
                                         cublasOperation_t op_b, int m, int n, int k,
                                         const float* alpha, const float* a, int lda,
                                         long long stride_a, const float* b, int ldb,
                                         long long stride_b, const float* beta, float* c, int ldc,
                                         long long stride_c, int batches) {
  return LibraryCall("cublasSgemm", [&] {
    const cublasContext& context = Use(handle);
    Expect(alpha != nullptr && beta != nullptr && batches > 0);
    const auto operand = [&](const float* data, cublasOperation_t op, int rows, int columns, int ld,
                             long long stride) {
      const bool transposed = op != CUBLAS_OP_N;
      if (transposed) std::swap(rows, columns);
      return Matrix{rows, columns, ld, batches, stride, data, transposed};
    };
    const Matrix result = operand(c, CUBLAS_OP_N, m, n, ldc, stride_c);
    Gemm gemm{.a = operand(a, op_a, m, k, lda, stride_a),
              .b = operand(b, op_b, k, n, ldb, stride_b),
              .c = result,
              .d = result,
              .alpha = *alpha,
              .beta = *beta,
              .workspace = context.workspace,
              .tf32 = context.tf32};
    CUstream_st& stream = Resolve(context.stream);
    // Without a workspace of the user's, a captured call allocates its own in the graph.
    void* own = nullptr;
    if (stream.capture && gemm.workspace.empty() && gemm.WorkspaceWanted() > 0) {
      const cudaError_t error = cudaMallocAsync(&own, gemm.WorkspaceWanted(), context.stream);
      Expect(error == cudaSuccess, error);
      gemm.workspace = {static_cast<std::byte*>(own), gemm.WorkspaceWanted()};
    }
    SubmitGemm(stream, gemm);
    if (own != nullptr) cudaFreeAsync(own, context.stream);
  });
}

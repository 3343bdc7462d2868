// cuBLASLt's calls, for float32 and column-major layouts.

#include <cublasLt.h>

#include <array>
#include <cstring>
#include <map>

#include "gemm.h"

using namespace cuda_sim;

namespace {

struct Operation {
  cublasOperation_t transpose_a = CUBLAS_OP_N;
  cublasOperation_t transpose_b = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const float* bias = nullptr;
  bool tf32 = false;
};

struct Preference {
  std::uint64_t workspace_bytes = 0;
  std::array<std::uint32_t, 4> alignments = {256, 256, 256, 256};
};

// What the caller promised when it chose the algorithm. A product that breaks a promise is refused.
constexpr std::int32_t kTooManyParts = 264;

struct Algorithm {
  std::array<std::uint32_t, 4> alignments;
  std::uint32_t bias_alignment;
  std::uint64_t workspace_bytes;
  std::int64_t m, n, k;
  std::int32_t parts;  // Of each sum.

  // As the kernel that an H100 gets for a single term does, in its ReLU.
  bool HidesNans() const { return k == 1; }
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

template <typename Ours, typename Theirs>
Ours& As(Theirs* handle) {
  return Use(reinterpret_cast<Ours*>(handle));
}

template <typename Ours, typename Theirs>
void Create(Theirs** handle, const Ours& value) {
  *handle = reinterpret_cast<Theirs*>(NewHandle(value));
}

template <typename T>
void Set(T& attribute, const void* value, std::size_t bytes) {
  Expect(bytes == sizeof(T));
  std::memcpy(static_cast<void*>(&attribute), value, bytes);
}

std::uint32_t AlignmentOf(const void* address) {
  const auto bits = reinterpret_cast<std::uintptr_t>(address) | 256;
  return bits & -bits;
}

Gemm Describe(cublasLtMatmulDesc_t description, cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d) {
  const auto& operation = As<Operation>(description);
  Gemm gemm{As<Matrix>(a), As<Matrix>(b), As<Matrix>(c), As<Matrix>(d)};
  gemm.a.transposed = operation.transpose_a == CUBLAS_OP_T;
  gemm.b.transposed = operation.transpose_b == CUBLAS_OP_T;
  gemm.tf32 = operation.tf32;
  Expect(gemm.d.batches <= 65535, cudaErrorNotSupported);  // As XLA and PyTorch have found.
  const auto epilogue = static_cast<unsigned>(operation.epilogue);
  if (epilogue != CUBLASLT_EPILOGUE_DEFAULT) {
    Expect((epilogue & ~unsigned{CUBLASLT_EPILOGUE_RELU_BIAS}) == 0 &&
               !TheMachine().options.refuse_epilogues,
           cudaErrorNotSupported);
    gemm.relu = (epilogue & CUBLASLT_EPILOGUE_RELU) != 0;
    if ((epilogue & CUBLASLT_EPILOGUE_BIAS) != 0) {
      Expect(operation.bias != nullptr);
      gemm.bias = operation.bias;
    }
  }
  gemm.ExpectConsistent();
  return gemm;
}

}  // namespace

const char* cublasLtGetStatusName(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS:
      return "CUBLAS_STATUS_SUCCESS";
    case CUBLAS_STATUS_INVALID_VALUE:
      return "CUBLAS_STATUS_INVALID_VALUE";
    case CUBLAS_STATUS_ALLOC_FAILED:
      return "CUBLAS_STATUS_ALLOC_FAILED";
    case CUBLAS_STATUS_NOT_SUPPORTED:
      return "CUBLAS_STATUS_NOT_SUPPORTED";
    default:
      return "CUBLAS_STATUS_EXECUTION_FAILED";
  }
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return LibraryCall(__func__, [&] {
    UnsafeCall();
    Create(handle, 0);
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return LibraryCall(__func__, [&] { DeleteHandle(&As<int>(handle)); });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* description,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  return LibraryCall(__func__, [&] {
    Expect((compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_FAST_TF32) &&
           scale == CUDA_R_32F);
    Create(description, Operation{.tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32});
  });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t description) {
  return LibraryCall(__func__, [&] { DeleteHandle(&As<Operation>(description)); });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t description,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  return LibraryCall(__func__, [&] {
    auto& operation = As<Operation>(description);
    if (attribute == CUBLASLT_MATMUL_DESC_TRANSA) return Set(operation.transpose_a, value, bytes);
    if (attribute == CUBLASLT_MATMUL_DESC_TRANSB) return Set(operation.transpose_b, value, bytes);
    if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE) return Set(operation.epilogue, value, bytes);
    Expect(attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER, cudaErrorNotSupported);
    Set(operation.bias, value, bytes);
  });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  return LibraryCall(__func__, [&] {
    Expect(type == CUDA_R_32F);
    Create(layout, Matrix{static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading});
  });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return LibraryCall(__func__, [&] { DeleteHandle(&As<Matrix>(layout)); });
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, size_t bytes) {
  return LibraryCall(__func__, [&] {
    auto& matrix = As<Matrix>(layout);
    if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return Set(matrix.batches, value, bytes);
    Expect(attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, cudaErrorNotSupported);
    Set(matrix.batch_stride, value, bytes);
  });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return LibraryCall(__func__, [&] { Create(preference, Preference{}); });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return LibraryCall(__func__, [&] { DeleteHandle(&As<Preference>(preference)); });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  return LibraryCall(__func__, [&] {
    auto& preference = As<Preference>(handle);
    if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) {
      return Set(preference.workspace_bytes, value, bytes);
    }
    const int operand = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    Expect(operand >= 0 && operand < 4, cudaErrorNotSupported);
    Set(preference.alignments.at(operand), value, bytes);
  });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t description,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preferred, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  return LibraryCall(__func__, [&] {
    As<int>(handle);
    UnsafeCall();  // Querying during a capture has been seen to fail.
    Expect(wanted > 0);
    *found = 0;
    const Gemm gemm = Describe(description, a, b, c, d);
    const auto& preference = As<Preference>(preferred);
    const std::size_t workspace = gemm.WorkspaceWanted();
    Algorithm algorithm{preference.alignments,
                        AlignmentOf(gemm.bias),
                        workspace <= preference.workspace_bytes ? workspace : 0,
                        gemm.d.rows,
                        gemm.d.columns,
                        gemm.a.op_columns()};
    // As on an H100, the first choice may be split into more parts than it has terms.
    for (const std::int32_t parts : {kTooManyParts, 1}) {
      if (*found == wanted) break;
      algorithm.parts = parts;
      results[*found] = {.workspaceSize = algorithm.workspace_bytes,
                         .state = CUBLAS_STATUS_SUCCESS};
      std::memcpy(&results[(*found)++].algo, &algorithm, sizeof(algorithm));
    }
  });
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t* chosen,
                                                    cublasLtMatmulAlgoConfigAttributes_t attribute,
                                                    void* value, size_t bytes, size_t* written) {
  return LibraryCall(__func__, [&] {
    Algorithm algorithm{};
    std::memcpy(&algorithm, chosen, sizeof(algorithm));
    const std::map<int, std::int32_t> known = {
        {CUBLASLT_ALGO_CONFIG_SPLITK_NUM, algorithm.parts},
        {CUBLASLT_ALGO_CONFIG_ID, algorithm.HidesNans() ? 20 : 55}};
    Expect(known.contains(attribute) && bytes == sizeof(std::int32_t));
    std::memcpy(value, &known.at(attribute), *written = bytes);
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* chosen,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  return LibraryCall(__func__, [&] {
    As<int>(handle);
    Gemm gemm = Describe(description, a_layout, b_layout, c_layout, d_layout);
    gemm.a.data = static_cast<const float*>(a);
    gemm.b.data = static_cast<const float*>(b);
    gemm.c.data = static_cast<const float*>(c);
    gemm.d.data = static_cast<const float*>(d);
    gemm.alpha = *static_cast<const float*>(alpha);
    gemm.beta = *static_cast<const float*>(beta);
    gemm.workspace = {static_cast<std::byte*>(workspace), workspace_bytes};
    if (chosen != nullptr) {
      Algorithm algorithm{};
      std::memcpy(&algorithm, chosen, sizeof(algorithm));
      const std::array<const void*, 4> operands = {a, b, c, d};
      for (std::size_t i = 0; i < operands.size(); ++i) {
        Expect(AlignmentOf(operands[i]) >= algorithm.alignments[i], cudaErrorNotSupported);
      }
      Expect(AlignmentOf(gemm.bias) >= algorithm.bias_alignment && algorithm.m == gemm.d.rows &&
                 algorithm.n == gemm.d.columns && algorithm.k == gemm.a.op_columns(),
             cudaErrorNotSupported);
      Expect(workspace_bytes >= algorithm.workspace_bytes);
      gemm.relu_hides_nans = algorithm.HidesNans();
      if (algorithm.parts > algorithm.k) ++TheMachine().calls["a product with empty parts"];
    }
    SubmitGemm(Resolve(stream), gemm);
  });
}

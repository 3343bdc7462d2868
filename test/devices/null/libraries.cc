// cuBLAS, cuDNN, cuSOLVER and cuSPARSE, which all work alike: a handle holds a stream and perhaps a
// workspace, and a call that computes is one kernel on that stream. stubs.py sends here every one
// of their functions that has no definition of its own.

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <map>
#include <string_view>

#include "null.h"

using namespace cuda_sim;

namespace {

struct LibraryHandle {
  cudaStream_t stream = nullptr;
  const void* workspace = nullptr;
};

std::map<const void*, LibraryHandle>& LibraryHandles() {
  static auto* const handles = new std::map<const void*, LibraryHandle>;
  return *handles;
}

bool Mentions(std::string_view name, std::initializer_list<const char*> words) {
  return std::ranges::any_of(
      words, [&](const char* word) { return name.find(word) != std::string_view::npos; });
}

// Handles and descriptors are zeroed memory, in which cudnn.cc keeps what it must remember.
void Create(std::string_view name, void** handle) {
  const bool whole_library = name.ends_with("Create") || name.ends_with("Create_v2");
  const bool is_descriptor = !whole_library || name.starts_with("cublasLtMat");
  if (!is_descriptor) UnsafeCall();
  *handle = new std::array<std::int64_t, 32>{};
  if (!is_descriptor) LibraryHandles()[*handle] = {};
}

void Dispatch(std::string_view name, void* first, void* second) {
  if (Mentions(name, {"Create"})) return Create(name, static_cast<void**>(first));
  const auto found = LibraryHandles().find(first);
  if (found == LibraryHandles().end()) return;
  LibraryHandle& handle = found->second;
  if (Mentions(name, {"SetStream"})) {
    handle = {static_cast<cudaStream_t>(second)};  // This discards cuBLAS's workspace.
  } else if (Mentions(name, {"GetStream"})) {
    *static_cast<cudaStream_t*>(second) = handle.stream;
  } else if (Mentions(name, {"SetWorkspace"})) {
    handle.workspace = second;
  } else if (!Mentions(name, {"Get", "Set", "Destroy", "Size"})) {
    SubmitEmptyKernel(handle.stream, std::string(name), {handle.workspace});
  }
}

}  // namespace

// Every library takes 0 for success, and 1 for some failure.
extern "C" int NullLibraryCall(const char* name, void* first, void* second) {
  return DriverCall(name, [&] { Dispatch(name, first, second); }) == cudaSuccess ? 0 : 1;
}

extern "C" int NullMissingCall(const char* name) {
  std::fprintf(stderr, "null device: %s is not simulated\n", name);
  return Call(name, [] { Expect(false, cudaErrorNotSupported); });
}

size_t cublasLtGetVersion() { return 130100; }

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*operation*/, cublasLtMatrixLayout_t /*a*/,
    cublasLtMatrixLayout_t /*b*/, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
    cublasLtMatmulPreference_t /*preference*/, int /*wanted*/,
    cublasLtMatmulHeuristicResult_t* results, int* found) {
  results[0] = {};
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*operation*/,
                              const void* /*alpha*/, const void* a,
                              cublasLtMatrixLayout_t /*a_layout*/, const void* b,
                              cublasLtMatrixLayout_t /*b_layout*/, const void* /*beta*/,
                              const void* c, cublasLtMatrixLayout_t /*c_layout*/, void* d,
                              cublasLtMatrixLayout_t /*d_layout*/,
                              const cublasLtMatmulAlgo_t* /*algorithm*/, void* workspace,
                              size_t /*workspace_bytes*/, cudaStream_t stream) {
  const cudaError_t status = DriverCall(
      __func__, [&] { SubmitEmptyKernel(stream, "cublasLtMatmul", {a, b, c, d, workspace}); });
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

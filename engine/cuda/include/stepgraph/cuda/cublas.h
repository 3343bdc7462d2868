#pragma once

/// @file
/// A cuBLAS handle for graphs. It is header-only, so that only those who use it link cuBLAS.

#include <cublas_v2.h>

#include <cstddef>
#include <memory>
#include <string>

#include "stepgraph/cuda/launch.h"
#include "stepgraph/engine/error.h"
#include "stepgraph/engine/memory.h"

namespace stepgraph::cuda {

/// A cuBLAS handle that is safe to record: it is bound to one stream, and has a workspace of its
/// own, so that no graph allocates one or shares one that may be freed. Make it outside the step,
/// keep it as long as the graphs, and never call cublasSetStream on it, which would discard the
/// workspace.
///
/// @code
/// const sg::cuda::CublasHandle cublas(cache.stream());
/// const float half = 0.5F;
/// cache.Run(1, [&] { cublasSscal(cublas, 1000, &half, w, 1); });
/// @endcode
///
/// @throws Error kInvalidArgument for a CPU stream, kCapture while this thread records a step, and
/// kDevice or kOutOfMemory if cuBLAS cannot make the handle.
class CublasHandle {
 public:
  /// Makes the handle and its workspace.
  explicit CublasHandle(const Stream& stream) : impl_(std::make_unique<Impl>(stream)) {
    const CurrentDevice current(stream);
    Require(cublasCreate(&impl_->handle), "cublasCreate");
    Require(cublasSetStream(impl_->handle, Native(stream)), "cublasSetStream");
    Require(cublasSetWorkspace(impl_->handle, impl_->workspace.data(), impl_->workspace.bytes()),
            "cublasSetWorkspace");
  }

  /// Lets it be passed to any function of cuBLAS.
  operator cublasHandle_t() const { return impl_->handle; }

 private:
  /// @cond
  struct Impl final : internal::Resource {
    explicit Impl(const Stream& stream)
        : stream(stream),
          workspace(stream.device(), internal::CublasWorkspaceBytes(stream.device())) {}
    ~Impl() override {
      if (handle != nullptr && !internal::CudaHasShutDown()) cublasDestroy(handle);
    }

    Stream stream;
    DeviceBuffer workspace;
    cublasHandle_t handle = nullptr;
  };
  /// @endcond

  static void Require(cublasStatus_t status, const std::string& call) {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    throw Error(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorCode::kOutOfMemory : ErrorCode::kDevice,
                call + " failed with status " + std::to_string(status));
  }

  internal::Handle<Impl> impl_;
};

}  // namespace stepgraph::cuda

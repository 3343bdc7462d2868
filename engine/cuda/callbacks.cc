#include "callbacks.h"

#include <atomic>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "stepgraph/cuda/interop.h"
#include "stepgraph/internal/capture_gate.h"
#include "stepgraph/internal/require.h"

namespace stepgraph::cuda {
namespace {

std::atomic<const std::string*> callback_failure = nullptr;  // The first, which is never freed.

void KeepCallbackFailure(const char* cause) {
  static const std::string* const first = new std::string(cause);
  callback_failure = first;
}

void CallUsersCallback(void* data) noexcept {
  const auto& call = *static_cast<const cudaHostNodeParams*>(data);
  const internal::StreamWorkScope scope;
  try {
    call.fn(call.userData);
  } catch (const std::exception& error) {
    KeepCallbackFailure(error.what());
  } catch (...) {
    KeepCallbackFailure("it threw an exception of unknown type");
  }
}

void CallUsersCallbackOnce(void* data) noexcept {
  const std::unique_ptr<cudaHostNodeParams> call(static_cast<cudaHostNodeParams*>(data));
  CallUsersCallback(call.get());
}

// One copy for each distinct call, which outlives every graph and its launches in flight.
cudaHostNodeParams* InternCallback(const cudaHostNodeParams& call) {
  static auto* const calls = new std::map<std::pair<void*, void*>, cudaHostNodeParams>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  return &calls->try_emplace({reinterpret_cast<void*>(call.fn), call.userData}, call).first->second;
}

}  // namespace

void LaunchCallback(cudaStream_t stream, cudaHostFn_t callback, void* data) {
  const cudaHostNodeParams call{callback, data};
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  Check(cudaStreamIsCapturing(stream, &status), "cudaStreamIsCapturing");
  if (status != cudaStreamCaptureStatusNone) {
    Check(cudaLaunchHostFunc(stream, CallUsersCallback, InternCallback(call)),
          "cudaLaunchHostFunc");
    return;
  }
  auto* const once = new cudaHostNodeParams(call);
  const cudaError_t launched = cudaLaunchHostFunc(stream, CallUsersCallbackOnce, once);
  if (launched != cudaSuccess) delete once;
  Check(launched, "cudaLaunchHostFunc");
}

cudaHostNodeParams UsersCallback(const cudaHostNodeParams& node) {
  return node.fn == CallUsersCallback ? *static_cast<const cudaHostNodeParams*>(node.userData)
                                      : node;
}

void CheckCallbacks() {
  if (const std::string* cause = callback_failure) {
    Fail(ErrorCode::kDeviceLost, "a stream's host callback failed: %s. Restart the process",
         *cause);
  }
}

}  // namespace stepgraph::cuda

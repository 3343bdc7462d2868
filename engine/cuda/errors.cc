#include "errors.h"

#include <algorithm>
#include <array>

#include "stepgraph/cuda/interop.h"
#include "stepgraph/internal/require.h"

namespace stepgraph::cuda {

bool IsSticky(cudaError_t status) {
  // By number, because older toolkits lack some of the names. 214 is an uncorrectable ECC error.
  constexpr std::array kSticky = {214, 226, 700, 702, 710, 714, 715,
                                  716, 717, 718, 719, 721, 810, 911};
  return std::ranges::count(kSticky, static_cast<int>(status)) > 0;
}

const char* CaptureAdvice(cudaError_t status) {
  switch (status) {
    case cudaErrorStreamCaptureUnsupported:
      return "the step synchronized, polled or allocated (cudaStreamSynchronize, "
             "cudaDeviceSynchronize, cudaMalloc, cudaFree and the like), which cannot be recorded. "
             "Allocate beforehand, and decide on the device or read results after the step";
    case cudaErrorStreamCaptureImplicit:
      return "work went to a default stream, and would be missing from the graph. Either a launch, "
             "copy or library handle in the step lacks the step's stream (pass it, and use "
             "cudaMemcpyAsync), or another thread used the legacy stream (give it its own, or "
             "record a non-blocking stream with guard_default_stream off)";
    case cudaErrorStreamCaptureUnjoined:
      return "work was forked to another stream and never joined. Record an event after it, and "
             "make the step's stream wait for that event";
    case cudaErrorStreamCaptureIsolation:
    case cudaErrorStreamCaptureMerge:
      return "a wait crosses the edge of a capture: the event and the waiting work must both be "
             "inside it or both outside. Wait for outside work before the step";
    case cudaErrorCapturedEvent:
      return "an event recorded during a capture only orders the graph's work, and is never "
             "reached. Record one after the launch instead";
    case cudaErrorStreamCaptureInvalidated:
      return "the step made a call that cannot be recorded: it synchronized, polled, allocated or "
             "created a library handle, or work went to a default stream (a launch or cudaMemcpy "
             "without the step's stream, or another thread on the legacy stream), or another "
             "thread synchronized the whole device. Allocate beforehand, pass the step's stream "
             "everywhere, wait for streams and not for the device, and read results after the step";
    default:
      return nullptr;
  }
}

std::string Describe(cudaError_t status) {
  return absl::StrFormat("%s (%s)", cudaGetErrorString(status), cudaGetErrorName(status));
}

void Check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  if (IsSticky(status)) {
    Fail(ErrorCode::kDeviceLost,
         "work on the GPU failed: %s, noticed in %s. CUDA cannot recover from this, so the process "
         "must restart; to find the kernel, run it under compute-sanitizer --report-api-errors no",
         Describe(status), what);
  }
  if (const char* advice = CaptureAdvice(status)) {
    Fail(ErrorCode::kCapture, "%s (%s in %s)", advice, cudaGetErrorName(status), what);
  }
  Fail(status == cudaErrorMemoryAllocation ? ErrorCode::kOutOfMemory : ErrorCode::kDevice,
       "%s failed: %s", what, Describe(status));
}

}  // namespace stepgraph::cuda

#include "capture_fault.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "errors.h"
#include "stepgraph/internal/require.h"

namespace stepgraph::cuda {
namespace {

thread_local SeenErrors seen_errors;

constexpr const char* kLibraryOrOtherThread =
    "no call of the step's own was seen to fail, so it was another thread, or else one whose error "
    "the step or a library cleared";
constexpr const char* kLegacyStreamRemedy =
    "Pass the step's stream to every launch, copy and library handle. Give another thread a stream "
    "of its own, or record a non-blocking stream with guard_default_stream off";
constexpr const char* kDeviceWaitRemedy =
    "Let other threads wait for their own streams, or use Device::Synchronize, which lets a "
    "capture end first; and read results after the step";
constexpr const char* kOwnCalls =
    "synchronized, polled or allocated, or made another call that cannot be recorded: one that "
    "makes a library's handle, launches a graph, or waits for an event from outside. A launch of a "
    "size that the GPU refuses does the same, as does a wait for its stream from elsewhere";
constexpr const char* kOwnCallsRemedy =
    "That call's error was lost; check each call's result to find it. Allocate and wait "
    "beforehand, and decide on the device or read results after the step";

// A launch that is refused for its size breaks its capture. Had that been broken already, the
// launch would have said so instead. CUDA 13 gives the first of these for every such launch.
bool IsRefusedLaunch(cudaError_t status) {
  return status == cudaErrorInvalidValue || status == cudaErrorInvalidConfiguration ||
         status == cudaErrorLaunchOutOfResources || status == cudaErrorInvalidClusterSize;
}

// For a fault whose own error was not seen. A call that only the recording thread is forbidden
// breaks the step's capture alone. The legacy stream breaks those of blocking streams, as the
// guard's is, and a wait for the whole device breaks all.
std::string InferCause(const CaptureEvidence& evidence) {
  const bool step_broke = evidence.ended == cudaErrorStreamCaptureInvalidated;
  const bool guard_broke = evidence.guard_ended == cudaErrorStreamCaptureInvalidated;
  const bool quiet = evidence.seen.first == cudaSuccess;
  const char* whose = quiet ? kLibraryOrOtherThread : "it was the step, or another thread";
  if (!step_broke && !guard_broke) return "";
  if (!step_broke) {
    return absl::StrCat("work went to a default stream, and would be missing from the graph; ",
                        whose, ". ", kLegacyStreamRemedy);
  }
  if (evidence.guard_ended && !guard_broke) {
    return absl::StrCat("the step ", kOwnCalls, ". ", kOwnCallsRemedy);
  }
  std::string cause =
      absl::StrCat("cudaDeviceSynchronize was called",
                   evidence.stream_is_blocking ? ", or work went to a default stream," : "",
                   " while the step was being recorded; ", whose, ". ", kDeviceWaitRemedy);
  if (evidence.stream_is_blocking) absl::StrAppend(&cause, ". ", kLegacyStreamRemedy);
  if (!evidence.guard_ended)
    absl::StrAppend(&cause, ". Or else the step ", kOwnCalls, ". ", kOwnCallsRemedy);
  return cause;
}

}  // namespace

void NoteErrorInCapture(cudaError_t status) {
  if (seen_errors.first == cudaSuccess) seen_errors.first = status;
  if (seen_errors.first_cause == cudaSuccess && CaptureAdvice(status) != nullptr) {
    seen_errors.first_cause = status;
  }
}

void NoteErrorsQuotedIn(const char* text) {
  for (int code = cudaErrorStreamCaptureUnsupported; code <= cudaErrorCapturedEvent; ++code) {
    const auto status = static_cast<cudaError_t>(code);
    if (absl::StrContains(text, cudaGetErrorName(status)) ||
        absl::StrContains(text, cudaGetErrorString(status))) {
      NoteErrorInCapture(status);
    }
  }
}

SeenErrors& ErrorsSeenInCapture() { return seen_errors; }

std::string ExplainBrokenCapture(const CaptureEvidence& evidence) {
  // A query may fail harmlessly, as one whether the legacy stream is capturing does.
  const bool any_failed =
      evidence.ended != cudaSuccess || evidence.guard_ended.value_or(cudaSuccess) != cudaSuccess;
  if (const cudaError_t cause = evidence.seen.first_cause; cause != cudaSuccess && any_failed) {
    return absl::StrCat(CaptureAdvice(cause), " (", cudaGetErrorName(cause), ")");
  }
  if (evidence.guard_has_nodes) return CaptureAdvice(cudaErrorStreamCaptureImplicit);
  if (IsRefusedLaunch(evidence.seen.first) &&
      evidence.guard_ended != cudaErrorStreamCaptureInvalidated) {
    Fail(ErrorCode::kDevice, "a CUDA call or launch in the step failed: %s",
         Describe(evidence.seen.first));
  }
  std::string cause = InferCause(evidence);
  const cudaError_t later = evidence.seen.first;
  if (!cause.empty() && later != cudaSuccess && later != cudaErrorStreamCaptureInvalidated) {
    absl::StrAppend(&cause,
                    ". A call in the step failed too, perhaps as a result: ", Describe(later));
  }
  return cause;
}

}  // namespace stepgraph::cuda

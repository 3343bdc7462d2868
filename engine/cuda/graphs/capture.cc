#include "capture.h"

#include <exception>
#include <optional>
#include <string>
#include <utility>

#include "errors.h"
#include "stepgraph/cuda/interop.h"
#include "stepgraph/internal/require.h"

namespace stepgraph::cuda {
namespace {

class OpenCapture {
 public:
  struct Outcome {
    cudaError_t status = cudaSuccess;
    OwnedGraph graph;
  };

  OpenCapture(cudaStream_t stream, cudaStreamCaptureMode mode) : stream_(stream) {
    Check(cudaStreamBeginCapture(stream, mode), "cudaStreamBeginCapture");
  }
  OpenCapture(const OpenCapture&) = delete;
  OpenCapture& operator=(const OpenCapture&) = delete;
  ~OpenCapture() {
    if (open_) End();
  }

  Outcome End() {
    open_ = false;
    cudaGraph_t graph = nullptr;
    const cudaError_t status = cudaStreamEndCapture(stream_, &graph);
    Ignore(status);
    return {status, OwnedGraph(status == cudaSuccess ? graph : nullptr)};
  }

 private:
  cudaStream_t stream_;
  bool open_ = true;
};

bool HasNodes(const OwnedGraph& graph) {
  std::size_t count = 0;
  if (graph) Check(cudaGraphGetNodes(graph.get(), nullptr, &count), "cudaGraphGetNodes");
  return count > 0;
}

// Picks the error that best names the cause. After the first fault, every further call on the
// stream reports only that the capture is invalid.
cudaError_t Diagnose(cudaError_t left_by_body, cudaError_t ended,
                     const OpenCapture::Outcome& guard) {
  for (const cudaError_t status : {left_by_body, ended, guard.status}) {
    if (IsSticky(status)) return status;
  }
  if (left_by_body != cudaSuccess && left_by_body != cudaErrorStreamCaptureInvalidated) {
    return left_by_body;
  }
  // Stray work shows as a broken guard (the legacy stream) or as nodes in it (the per-thread one).
  const bool only_guard_broke =
      ended == cudaSuccess && guard.status == cudaErrorStreamCaptureInvalidated;
  if (only_guard_broke || HasNodes(guard.graph)) return cudaErrorStreamCaptureImplicit;
  return ended != cudaSuccess ? ended : guard.status;
}

}  // namespace

OwnedGraph CaptureGraph(cudaStream_t stream, FunctionRef<void()> body,
                        const CaptureOptions& options) {
  std::optional<OpenCapture> guard;
  if (options.guard_default_stream && stream != cudaStreamPerThread) {
    guard.emplace(cudaStreamPerThread, cudaStreamCaptureModeRelaxed);
  }
  // Thread-local, so that other threads may go on allocating and polling.
  OpenCapture capture(stream, cudaStreamCaptureModeThreadLocal);

  std::exception_ptr thrown;
  std::string context = "the recording";
  bool explained = false;  // Our own errors already name their cause.
  try {
    body();
  } catch (const Error&) {
    thrown = std::current_exception();
    explained = true;
  } catch (const std::exception& error) {
    thrown = std::current_exception();
    context = absl::StrFormat("the recording, which threw \"%s\"", error.what());
  }
  const cudaError_t left_by_body = cudaGetLastError();
  OpenCapture::Outcome outcome = capture.End();
  const cudaError_t fault =
      Diagnose(left_by_body, outcome.status, guard ? guard->End() : OpenCapture::Outcome{});

  // An exception between a fork and its join is the cause, and the unjoined stream its effect.
  if (thrown && (explained || fault == cudaSuccess || fault == cudaErrorStreamCaptureUnjoined)) {
    std::rethrow_exception(thrown);
  }
  Check(fault, context.c_str());
  return std::move(outcome.graph);
}

}  // namespace stepgraph::cuda

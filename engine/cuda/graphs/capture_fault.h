#pragma once

#include <cuda_runtime_api.h>

#include <optional>
#include <string>

// Finds the first fault of a capture, and whose it was.
//
// CUDA tells only the call that is at fault why it failed. Each later call on the stream says that
// the capture is broken, or fails for a reason of its own, and overwrites the thread's last error.
// So errors are noted whenever stepgraph's code runs inside the body. If the first was missed, what
// is left to go by is which of the two captures broke: the step's, the guard's (capture.h), or
// both.
namespace stepgraph::cuda {

// The errors that a recording thread has been seen to get.
struct SeenErrors {
  cudaError_t first = cudaSuccess;
  cudaError_t first_cause = cudaSuccess;  // The first for which there is CaptureAdvice.
};

void NoteErrorInCapture(cudaError_t status);
// The usual checking macro clears the error, and throws its name or its description.
void NoteErrorsQuotedIn(const char* text);
SeenErrors& ErrorsSeenInCapture();  // This thread's.

struct CaptureEvidence {
  SeenErrors seen;
  cudaError_t ended;                       // What ending the step's capture gave.
  std::optional<cudaError_t> guard_ended;  // Likewise the guard's, if there was one.
  bool guard_has_nodes;
  bool stream_is_blocking;
};

// The cause, with its remedy, if a capture was broken or work strayed from it. Otherwise empty.
// Throws if the fault is one that an eager step would have too.
std::string ExplainBrokenCapture(const CaptureEvidence& evidence);

}  // namespace stepgraph::cuda

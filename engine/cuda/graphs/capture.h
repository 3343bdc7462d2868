#pragma once

#include "owned.h"
#include "stepgraph/engine/function_ref.h"
#include "stepgraph/engine/stream.h"

namespace stepgraph::cuda {

// Records `body`, and turns each way in which that fails into an error with its cause. Afterwards
// nothing is capturing, and CUDA's last error is clear.
OwnedGraph CaptureGraph(cudaStream_t stream, FunctionRef<void()> body,
                        const CaptureOptions& options);

}  // namespace stepgraph::cuda

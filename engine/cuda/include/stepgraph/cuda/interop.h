#pragma once

/// @file
/// Opening the CUDA back end, and the way between its objects and CUDA's own.

#include <cuda_runtime_api.h>

#include "stepgraph/engine/device.h"
#include "stepgraph/engine/graph.h"
#include "stepgraph/engine/stream.h"

namespace stepgraph::cuda {

/// The GPUs that this process sees. Throws kUnavailable, with the cause, if there is no driver or
/// it cannot be used.
int DeviceCount();
/// A GPU by CUDA's number for it. Throws kUnavailable if there is none. No call changes the
/// thread's current device, unless that is one that the process has never used.
Device Open(int ordinal = 0);

/// @cond
// What the null stream means in the calling file, which `--default-stream per-thread` changes.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define STEPGRAPH_NULL_STREAM cudaStreamPerThread
#else
#define STEPGRAPH_NULL_STREAM cudaStreamLegacy
#endif
/// @endcond

/// Wraps a stream of the current device. It stays yours: stepgraph never destroys it, and no
/// destructor touches it. The legacy default stream cannot be recorded, so borrowing it gives the
/// device's own blocking stream, which CUDA keeps in order with it.
Stream Borrow(cudaStream_t stream, cudaStream_t null_stream = STEPGRAPH_NULL_STREAM);

#undef STEPGRAPH_NULL_STREAM

/// CUDA's handle, valid for as long as the Graph lives.
cudaGraph_t Native(const Graph& graph);
/// CUDA's handle, valid for as long as the Executable lives.
cudaGraphExec_t Native(const Executable& executable);

/// Throws an Error that names `what` unless `status` is cudaSuccess, and clears CUDA's last error.
void Check(cudaError_t status, const char* what);

}  // namespace stepgraph::cuda

namespace stepgraph::internal {

// True while static objects that are older than CUDA are destroyed. NVIDIA's libraries have shut
// down by then, and may crash if they are called.
bool CudaHasShutDown();

// What NVIDIA advises: 32 MiB from Hopper on, and otherwise 4.
inline std::size_t CublasWorkspaceBytes(Device device) {
  return std::size_t{device.info().compute_capability >= 90 ? 32U : 4U} << 20;
}

}  // namespace stepgraph::internal

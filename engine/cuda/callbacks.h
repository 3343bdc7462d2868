#pragma once

#include <cuda_runtime_api.h>

// CUDA calls a stream's callback on a thread of its own, where an exception would end the process
// and a call of stepgraph's could wait for itself. So it is called through a function of ours,
// which marks the thread and keeps what was thrown.
namespace stepgraph::cuda {

void LaunchCallback(cudaStream_t stream, cudaHostFn_t callback, void* data);

// The user's own function and data, if the node is of LaunchCallback. Otherwise, the node's.
cudaHostNodeParams UsersCallback(const cudaHostNodeParams& node);

// Throws kDeviceLost once any callback has thrown, as later work has run without its result.
void CheckCallbacks();

}  // namespace stepgraph::cuda

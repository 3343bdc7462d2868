#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

// Kernels in place of cudaMemcpyAsync and cudaMemsetAsync, because only a graph that is a chain of
// kernels launches in constant time.
namespace stepgraph::cuda {

cudaError_t LaunchCopy(cudaStream_t stream, void* to, const void* from, std::size_t bytes);
cudaError_t LaunchZero(cudaStream_t stream, void* to, std::size_t bytes);

}  // namespace stepgraph::cuda

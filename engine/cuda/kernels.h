#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace stepgraph::cuda {

// Kernels in place of cudaMemcpyAsync and cudaMemsetAsync, because only a graph that is a chain of
// kernels launches in constant time.
cudaError_t LaunchCopy(cudaStream_t stream, void* to, const void* from, std::size_t bytes);
cudaError_t LaunchZero(cudaStream_t stream, void* to, std::size_t bytes);

// Writes the GPU's clock to its memory.
cudaError_t LaunchStamp(cudaStream_t stream, std::int64_t* nanoseconds);

}  // namespace stepgraph::cuda

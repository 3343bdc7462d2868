#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace stepgraph::cuda {

// Copies on the device or, if `from` is null, zeroes. It is a kernel, and not cudaMemcpyAsync or
// cudaMemsetAsync, as NVIDIA reports a constant launch time only for a chain of kernels.
cudaError_t LaunchCopy(cudaStream_t stream, void* to, const void* from, std::size_t bytes);

// Writes the GPU's clock to its memory.
cudaError_t LaunchStamp(cudaStream_t stream, std::int64_t* nanoseconds);

}  // namespace stepgraph::cuda

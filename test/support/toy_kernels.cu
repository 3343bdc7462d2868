#include "raw_kernels.h"
#include "stepgraph/internal/ops/cuda_threads.cuh"
#include "toy_kernels.h"

namespace stepgraph::kernels {

template struct OnCuda<AddConstant>;
template struct OnCuda<SubtractLive>;
template struct OnCuda<AppendToLog>;
template struct OnCuda<AddBoxed>;
template struct OnCuda<MeanOfLiveRows>;
template struct OnCuda<RandomWords>;

}  // namespace stepgraph::kernels

namespace {

__global__ void Increment(float* value) { *value += 1; }

__global__ void IncrementBeside(float* value, raw::Boxed /*unread*/) { *value += 1; }

__global__ void SgdUpdate(float* weight, const float* gradient, float rate) {
  *weight -= rate * *gradient;
}

__global__ void SumWithAtomics(float* sum, const float* values, int count) {
  const auto i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < count) atomicAdd(sum, values[i]);
}

}  // namespace

void raw::Increment(cudaStream_t stream, float* value) { ::Increment<<<1, 1, 0, stream>>>(value); }

void raw::IncrementBeside(cudaStream_t stream, float* value, Boxed unread) {
  ::IncrementBeside<<<1, 1, 0, stream>>>(value, unread);
}

void raw::SgdUpdate(cudaStream_t stream, float* weight, const float* gradient, float rate) {
  ::SgdUpdate<<<1, 1, 0, stream>>>(weight, gradient, rate);
}

void raw::SumWithAtomics(cudaStream_t stream, float* sum, const float* values, int count) {
  ::SumWithAtomics<<<(count + 63) / 64, 64, 0, stream>>>(sum, values, count);
}

void raw::LaunchTooManyThreads(cudaStream_t stream, float* value) {
  ::Increment<<<1, 2048, 0, stream>>>(value);
}

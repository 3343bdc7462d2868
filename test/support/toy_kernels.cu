#include <cuda/std/chrono>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "raw_kernels.h"
#include "stepgraph/internal/ops/cuda_kernel.cuh"
#include "toy_kernels.h"

STEPGRAPH_CUDA_KERNEL(AddConstant, 4);
STEPGRAPH_CUDA_KERNEL(SubtractLive, 2);
STEPGRAPH_CUDA_KERNEL(AppendToLog, 2);
STEPGRAPH_CUDA_KERNEL(AddBoxed, 1);
STEPGRAPH_CUDA_KERNEL(MeanOfLiveRows, 3);
STEPGRAPH_CUDA_KERNEL(RandomWords, 3);

namespace {

__global__ void Increment(float* value) { *value += 1; }

__global__ void Increment(int* value) { *value += 1; }

__global__ void IncrementBeside(float* value, raw::Boxed /*unread*/) { *value += 1; }

__global__ void TakeHalves(__half /*first*/, __nv_bfloat16 /*second*/) {}

__constant__ float uploaded;

__global__ void AddUploaded(float* value) { *value += uploaded; }

__global__ void SgdUpdate(float* weight, const float* gradient, float rate) {
  *weight -= rate * *gradient;
}

__global__ void SumWithAtomics(float* sum, const float* values, int count) {
  const auto i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < count) atomicAdd(sum, values[i]);
}

__global__ void SpinFor(stepgraph::LiveScalar microseconds) {
  using Clock = cuda::std::chrono::system_clock;
  const auto end =
      Clock::now() + cuda::std::chrono::nanoseconds(static_cast<long>(microseconds.Load() * 1000));
  while (Clock::now() < end) {
  }
}

}  // namespace

void raw::Spin(cudaStream_t stream, stepgraph::LiveScalar microseconds) {
  SpinFor<<<1, 1, 0, stream>>>(microseconds);
}

void raw::Increment(cudaStream_t stream, float* value) { ::Increment<<<1, 1, 0, stream>>>(value); }

void raw::IncrementAsInteger(cudaStream_t stream, float* value) {
  ::Increment<<<1, 1, 0, stream>>>(reinterpret_cast<int*>(value));
}

void raw::IncrementBeside(cudaStream_t stream, float* value, Boxed unread) {
  ::IncrementBeside<<<1, 1, 0, stream>>>(value, unread);
}

void raw::SgdUpdate(cudaStream_t stream, float* weight, const float* gradient, float rate) {
  ::SgdUpdate<<<1, 1, 0, stream>>>(weight, gradient, rate);
}

void raw::SumWithAtomics(cudaStream_t stream, float* sum, const float* values, int count) {
  ::SumWithAtomics<<<(count + 63) / 64, 64, 0, stream>>>(sum, values, count);
}

void raw::TakeHalves(cudaStream_t stream, float as_half, float as_bfloat) {
  ::TakeHalves<<<1, 1, 0, stream>>>(__float2half(as_half), __float2bfloat16(as_bfloat));
}

void raw::AddThroughSymbol(cudaStream_t stream, float* value, const float* amount) {
  cudaMemcpyToSymbolAsync(uploaded, amount, sizeof *amount, 0, cudaMemcpyHostToDevice, stream);
  ::AddUploaded<<<1, 1, 0, stream>>>(value);
}

void raw::LaunchTooManyThreads(cudaStream_t stream, float* value) {
  ::Increment<<<1, 2048, 0, stream>>>(value);
}

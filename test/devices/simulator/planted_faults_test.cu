// The simulator is of use only if wrong code fails on it. Each fault is tried with its cure.

#include <cublas_v2.h>

#include "raw_kernels.h"
#include "simulated.h"

namespace stepgraph {
namespace {

using PlantedFault = Simulated;

constexpr int kSeeds = 8;

__global__ void Fill(float* values, int count) {
  if (static_cast<int>(threadIdx.x) < count) values[threadIdx.x] = 1;
}

__global__ void Reverse(float* values, bool with_barrier) {
  __shared__ float shared[64];  // NOLINT(modernize-avoid-c-arrays)
  shared[threadIdx.x] = values[threadIdx.x];
  if (with_barrier) __syncthreads();
  values[threadIdx.x] = shared[63 - threadIdx.x];
}

__global__ void ReadFloat4(float* to, const float* from) {
  *to = reinterpret_cast<const float4*>(from)->w;
}

TEST_F(PlantedFault, AMissingEventWait) {
  for (const bool with_wait : {true, false}) {
    int wrong = 0;
    for (int seed = 1; seed <= kSeeds; ++seed) {
      cuda_sim::Configure({.seed = static_cast<std::uint64_t>(seed)});
      const Array<> values(device, {0, 0});
      const Stream consumer = device.NewStream();
      Event produced(device);
      toy::Increment(stream, values.data());
      stream.Record(produced);
      if (with_wait) consumer.Wait(produced);
      toy::Add(consumer, values.data() + 1, values.data(), 0);
      consumer.Synchronize();
      wrong += values.Get()[1] != 1 ? 1 : 0;
    }
    EXPECT_EQ(wrong > 0, !with_wait);
  }
}

TEST_F(PlantedFault, APinnedSlotRefilledEarly) {
  for (const bool with_wait : {true, false}) {
    const Array<> values(device, {0, 0});
    const Pinned<float> slot(device);
    for (int i = 0; i < 2; ++i) {
      *slot = static_cast<float>(i + 1);
      stream.CopyToDevice(values.data() + i, slot.get(), sizeof(float));
      if (with_wait) stream.Synchronize();
    }
    EXPECT_THAT(values.Get(), ElementsAre(with_wait ? 1 : 2, 2));
  }
}

TEST_F(PlantedFault, ASynchronizeOrAnAllocationDuringCapture) {
  cudaStream_t native = cuda::Native(stream);
  void* memory = nullptr;
  const std::vector<std::function<cudaError_t()>> calls = {
      [&] { return cudaStreamSynchronize(native); }, [] { return cudaDeviceSynchronize(); },
      [&] { return cudaMalloc(&memory, 4); }, [&] { return cudaMallocHost(&memory, 4); }};
  for (const auto& call : calls) {
    ASSERT_EQ(cudaStreamBeginCapture(native, cudaStreamCaptureModeThreadLocal), cudaSuccess);
    EXPECT_EQ(call(), cudaErrorStreamCaptureUnsupported);
    cudaGraph_t graph = nullptr;
    EXPECT_EQ(cudaStreamEndCapture(native, &graph), cudaErrorStreamCaptureInvalidated);
    EXPECT_EQ(graph, nullptr);
  }
}

TEST_F(PlantedFault, AWriteOutOfBounds) {
  const Array<> values(device, std::vector<float>(10));
  Fill<<<1, 32>>>(values.data(), 10);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  const auto overrun = [&] {
    Fill<<<1, 32>>>(values.data(), 11);
    std::_Exit(cudaDeviceSynchronize() == cudaErrorIllegalAddress ? 1 : 0);
  };
  EXPECT_DEATH(overrun(), "Fill.* wrote out of bounds|use-after-poison");
}

TEST_F(PlantedFault, AMissingBarrier) {
  std::vector<float> ascending(64);
  for (std::size_t i = 0; i < ascending.size(); ++i) ascending[i] = static_cast<float>(i);
  for (const bool with_barrier : {true, false}) {
    const Array<> values(device, ascending);
    Reverse<<<1, 64>>>(values.data(), with_barrier);
    EXPECT_EQ(values.Get() == std::vector(ascending.rbegin(), ascending.rend()), with_barrier);
  }
}

TEST_F(PlantedFault, AHostReadOfDeviceMemory) {
  const Array<> values(device, {1});
  EXPECT_DEATH(std::_Exit(static_cast<int>(*static_cast<volatile float*>(values.data()))),
               "the host touched device memory");
}

TEST_F(PlantedFault, AWrongLeadingDimension) {
  cublasHandle_t handle = nullptr;
  ASSERT_EQ(cublasCreate(&handle), CUBLAS_STATUS_SUCCESS);
  const Array<> a(device, {1, 2, 3, 4, 5, 6});
  const Array<> b(device, {1, 1});
  const Array<> c(device, {0, 0, 0});
  const auto multiply = [&](int lda) {
    const float one = 1;
    const float zero = 0;
    return cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 3, 1, 2, &one, a.data(), lda, b.data(), 2,
                       &zero, c.data(), 3);
  };
  EXPECT_EQ(multiply(3), CUBLAS_STATUS_SUCCESS);
  EXPECT_THAT(c.Get(), ElementsAre(5, 7, 9));
  EXPECT_EQ(multiply(2), CUBLAS_STATUS_INVALID_VALUE);
  multiply(4);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
  EXPECT_THAT(cuda_sim::Fault(), Not(IsEmpty()));
  cublasDestroy(handle);
}

TEST_F(PlantedFault, AKernelGivenHostMemory) {
  float local = 0;
  const Array<> values(device, {1, 2, 3, 4});
  ReadFloat4<<<1, 1>>>(&local, values.data());
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
}

TEST_F(PlantedFault, AReadOfFreshMemory) {
  const DeviceBuffer fresh(device, 4);
  float value = 0;
  stream.Read(&value, fresh.data(), 4);
  EXPECT_TRUE(std::isnan(value));
}

}  // namespace
}  // namespace stepgraph

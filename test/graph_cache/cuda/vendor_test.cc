// What differs between CUDA and the CPU: half types, pools, pitched copies, forks and cuBLASLt.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <thread>

#include "cache_testing.h"
#include "raw_kernels.h"
#include "stepgraph/cuda/interop.h"
#include "stepgraph/internal/backend.h"
#include "stepgraph/ops.h"

namespace stepgraph {
namespace {

SUITE_ON_CUDA(OnCuda);

template <typename Half>
void ExpectUsableEverywhere(const Stream& stream, DType dtype) {
  Step step(stream, [](StepContext& c) {
    c.stream().CopyOnDevice(c.Output<Half>("y", {2}), c.Input<Half>("x"), 2 * sizeof(Half));
  });
  for (const float value : {1.5F, 2.5F, 3.5F, 4.5F}) {
    const std::vector<Half> x = {Half(value), Half(-value)};
    const Result result = step.Run({{"x", HostArray(x)}});
    EXPECT_EQ(static_cast<float>(result.Values<Half>().back()), -value);
    EXPECT_EQ(result.View().dtype, dtype);
  }
  const Array<Half> weights(stream.device(), std::vector<Half>(3));
  const ArrayView registered = State().Add("w", weights.data(), 3).arrays().front().array;
  EXPECT_EQ(registered.dtype, dtype);
  EXPECT_EQ(registered.shape, Shape({3}));
}

TEST_P(OnCuda, HalfTypesAreInputsOutputsAndState) {
  ExpectUsableEverywhere<__half>(stream, DType::kFloat16);
  ExpectUsableEverywhere<__nv_bfloat16>(stream, DType::kBFloat16);
}

TEST_P(OnCuda, AForkIsABranchOfTheGraph) {
  const Array<> counts(device, {0, 0});
  Step step(stream, [&](StepContext& c) {
    const Stream side = c.Fork();
    toy::Increment(side, counts.data());
    toy::Increment(c.stream(), counts.data() + 1);
    c.Join(side);
  });
  Repeat(3, [&] { step.Run(); });
  const std::vector<internal::Node> nodes = step.graph()->impl().Nodes();
  ASSERT_THAT(nodes, SizeIs(2));
  EXPECT_THAT(nodes.back().after, IsEmpty());
}

TEST_P(OnCuda, MemoryFromAPoolIsNeverAskedAboutAfterItsFree) {
  void* pooled = nullptr;
  cuda::Check(cudaMallocAsync(&pooled, 4, cuda::Native(stream)), "cudaMallocAsync");
  stream.Synchronize();
  const Array<> own(device, {0});
  EXPECT_TRUE(device.impl().IsFromPool(pooled));
  EXPECT_FALSE(device.impl().IsFromPool(own.data()));

  // Its address is an argument that the kernel never reads through.
  GraphCache cache(stream);
  const auto body = [&](cudaStream_t s) { raw::IncrementBeside(s, own.data(), {pooled}); };
  Repeat(4, [&] { cache.Run(1, body); });
  cuda::Check(cudaFreeAsync(pooled, cuda::Native(stream)), "cudaFreeAsync");
  cache.Run(1, body);
  EXPECT_EQ(Modes(cache.Drain()), "wcarr");
}

TEST_P(OnCuda, AThreadThatHasNeverUsedCudaCanReplayAndMakeSteps) {
  void* memory = nullptr;
  cuda::Check(cudaMalloc(&memory, sizeof(float)), "cudaMalloc");
  GraphCache cache(stream);
  const auto run = [&] {
    cache.Run(1, [&](cudaStream_t s) { raw::Increment(s, static_cast<float*>(memory)); });
  };
  Repeat(3, run);
  std::thread(run).join();
  std::thread([&] { EXPECT_NO_THROW(Parameters{device}); }).join();
  EXPECT_EQ(Modes(cache.Drain()), "wcar");
  cuda::Check(cudaFree(memory), "cudaFree");
}

TEST_P(OnCuda, TheAuditSeesACopysPositionAndPitch) {
  const Array<> values(device, std::vector<float>(128));
  const auto stale = [&](const std::function<void(cudaMemcpy3DParms&)>& change) {
    cudaMemcpy3DParms copy{.srcPtr = {values.data(), 32, 32, 4},
                           .dstPtr = {values.data() + 64, 32, 32, 4},
                           .extent = {4, 2, 1},
                           .kind = cudaMemcpyDeviceToDevice};
    GraphCache cache(stream);
    const auto run = [&] { cache.Run(1, [&](cudaStream_t s) { cudaMemcpy3DAsync(&copy, s); }); };
    Repeat(2, run);
    change(copy);
    return ErrorOf(ErrorCode::kStaleGraph, run);
  };
  EXPECT_THAT(stale([](auto& copy) { copy.srcPos.y = 1; }), HasSubstr("the source of a copy"));
  EXPECT_THAT(stale([](auto& copy) { copy.dstPtr.pitch = 64; }), HasSubstr("pitch"));
}

TEST_P(OnCuda, AProductMayHaveMoreBatchesThanCublasTakes) {
  constexpr std::int64_t kBatches = 70'000;
  std::vector<float> values(kBatches * 2);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 1000);
  const Tensor a = Tensor::FromHost(device, HostArray(values.data(), {kBatches, 1, 2}));
  const std::vector<float> got = MatMul(a, a.Reshape({kBatches, 2, 1})).ToHost();
  for (std::int64_t i = 0; i < kBatches; ++i) {
    ASSERT_EQ(got[i], values[2 * i] * values[2 * i] + values[2 * i + 1] * values[2 * i + 1]) << i;
  }
}

TEST_P(OnCuda, Tf32RoundsTheOperandsOfAProductOnlyWhileItIsAllowed) {
  if (device.info().compute_capability < 80) GTEST_SKIP() << "this GPU has no TF32";
  constexpr std::int64_t kSize = 256;
  constexpr float kFine = 1 + 0x1p-14F;  // TF32 makes it 1.
  const std::vector<float> fine(kSize * kSize, kFine);
  const Tensor a = Tensor::FromHost(device, HostArray(fine.data(), {kSize, kSize}));
  AllowTf32(true);
  const float rounded = MatMul(a, a).ToHost().front();
  AllowTf32(false);
  EXPECT_EQ(rounded, kSize);
  EXPECT_NEAR(MatMul(a, a).ToHost().front(), kSize * kFine * kFine, 1e-2);
}

}  // namespace
}  // namespace stepgraph

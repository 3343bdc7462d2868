// The baselines for cuda/replay_untimed: the same kernels, with nothing of ours around them.

#include <array>

#include "bench.h"
#include "stepgraph/ops/runtime.h"
#include "stepgraph/stepgraph.h"

namespace stepgraph::bench {
namespace {

// It has been launched once, so that its upload is not timed.
Executable EmptyKernels(Device device, std::int64_t count) {
  Step source(device, [&](StepContext& /*c*/) {
    for (std::int64_t i = 0; i < count; ++i) Spin(device, 0);
  });
  source.Run();
  source.Run();
  Executable executable = source.graph()->Instantiate();
  executable.Launch(device.stream());
  device.Synchronize();
  return executable;
}

// The floor: cudaGraphLaunch alone.
void BareLaunches(benchmark::State& state, Device device) {
  const Executable executable = EmptyKernels(device, state.range(0));
  cudaGraphExec_t graph = cuda::Native(executable);
  cudaStream_t stream = cuda::Native(device.stream());
  TimeQueued(state, device, [&] { cudaGraphLaunch(graph, stream); });
  cuda::Check(cudaGetLastError(), "bare launches");
}

// A loop of copy, launch and copy, with as many steps in flight as a Step has.
void HandWritten(benchmark::State& state, Device device) {
  const Executable executable = EmptyKernels(device, state.range(0));
  cudaGraphExec_t graph = cuda::Native(executable);
  cudaStream_t stream = cuda::Native(device.stream());

  constexpr std::size_t kInFlight = 4;
  const DeviceBuffer values(device, 2 * sizeof(float));
  const PinnedBuffer slots(device, 2 * kInFlight * sizeof(float));
  std::array<cudaEvent_t, kInFlight> done{};
  for (cudaEvent_t& event : done) cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  std::size_t step = 0;
  TimeQueued(state, device, [&] {
    const std::size_t slot = step++ % kInFlight;
    float* pinned = slots.data<float>() + 2 * slot;
    cudaEventSynchronize(done[slot]);
    pinned[0] = 0.1F;
    cudaMemcpyAsync(values.data(), pinned, sizeof(float), cudaMemcpyHostToDevice, stream);
    cudaGraphLaunch(graph, stream);
    cudaMemcpyAsync(pinned + 1, values.data<float>() + 1, sizeof(float), cudaMemcpyDeviceToHost,
                    stream);
    cudaEventRecord(done[slot], stream);
  });
  for (cudaEvent_t event : done) cudaEventDestroy(event);
  cuda::Check(cudaGetLastError(), "the hand-written loop");
}

// The same kernels without a graph, and with nothing of ours between the launches.
void PlainLaunches(benchmark::State& state, Device device) {
  Step source(device, [&](StepContext& /*c*/) { Spin(device, 0); });
  source.Run();
  source.Run();
  cudaGraphNode_t node = nullptr;
  std::size_t count = 1;
  cudaKernelNodeParams kernel{};
  cuda::Check(cudaGraphGetNodes(cuda::Native(*source.graph()), &node, &count), "cudaGraphGetNodes");
  cuda::Check(cudaGraphKernelNodeGetParams(node, &kernel), "cudaGraphKernelNodeGetParams");
  cudaStream_t stream = cuda::Native(device.stream());
  device.Synchronize();
  TimeQueued(state, device, [&] {
    for (std::int64_t i = 0; i < state.range(0); ++i) {
      cudaLaunchKernel(kernel.func, kernel.gridDim, kernel.blockDim, kernel.kernelParams, 0,
                       stream);
    }
  });
  cuda::Check(cudaGetLastError(), "plain launches");
}

}  // namespace

void AddRawCudaBenchmarks(Device device) {
  Add(device, "bare_launches", BareLaunches)->RangeMultiplier(10)->Range(1, 10000);
  Add(device, "hand_written", HandWritten)->RangeMultiplier(10)->Range(1, 10000);
  Add(device, "plain_launches", PlainLaunches)->RangeMultiplier(10)->Range(1, 10000);
}

}  // namespace stepgraph::bench

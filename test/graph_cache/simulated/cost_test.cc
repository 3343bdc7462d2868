// What a steady replay costs, in things that can be counted.

#include <cuda_runtime.h>

#include <cstdlib>
#include <new>

#include "simulated.h"

namespace {

thread_local int allocations = 0;

void* Counted(std::size_t bytes) noexcept {
  if (!cuda_sim::InsideCall()) ++allocations;
  return std::malloc(bytes);
}

}  // namespace

// The array forms and the aligned ones come in pairs of their own.
void* operator new(std::size_t bytes) {
  if (void* memory = Counted(bytes)) return memory;
  throw std::bad_alloc();
}
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return Counted(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace stepgraph {
namespace {

using ::testing::Pair;
using ::testing::UnorderedElementsAre;

class SteadyReplay : public Simulated {
 protected:
  static Step MakeStep(const Stream& on, const Options& options) {
    return {on,
            [](StepContext& c) {
              toy::Mean(c.stream(), c.Output<float>("loss"), c.Input<float>("x"), c.rows());
            },
            options};
  }

  // Two shapes take turns.
  void Run(Step& step, int steps) const {
    for (int i = 0; i < steps; ++i) {
      step.Run({{"x", HostArray(i % 2 == 0 ? small : large)}, {"lr", 0.1 * i}});
    }
  }

  // Every call that 100 steps make, once the queue is full and the device is the slower side.
  static std::map<std::string, int> CallsOf(const std::function<void(int)>& run) {
    cuda_sim::Configure({.work_us = 1000});
    run(20);
    cuda_sim::ClearCallCounts();
    run(100);
    return cuda_sim::CallCounts();
  }

  std::map<std::string, int> CallsOfStep(bool timed) {
    Step step = MakeStep(stream, {.time_device = timed});
    return CallsOf([&](int steps) { Run(step, steps); });
  }

  std::vector<float> small = std::vector<float>(8);
  std::vector<float> large = std::vector<float>(64);
};

TEST_F(SteadyReplay, QueuesSixCallsWhenTimedAndMakesSixteenMore) {
  EXPECT_THAT(CallsOfStep(true),
              UnorderedElementsAre(Pair("cudaMemcpyAsync", 200), Pair("cudaGraphLaunch", 100),
                                   Pair("cudaEventRecord", 300), Pair("cudaEventQuery", 200),
                                   Pair("cudaEventSynchronize", 100),
                                   Pair("cudaEventElapsedTime", 200), Pair("cudaGetDevice", 1100)));
}

TEST_F(SteadyReplay, QueuesFourCallsWhenNotAndMakesEightMore) {
  EXPECT_THAT(CallsOfStep(false),
              UnorderedElementsAre(Pair("cudaMemcpyAsync", 200), Pair("cudaGraphLaunch", 100),
                                   Pair("cudaEventRecord", 100), Pair("cudaEventQuery", 100),
                                   Pair("cudaEventSynchronize", 100), Pair("cudaGetDevice", 600)));
}

TEST_F(SteadyReplay, AsksAboutAtMostSixteenOfTheUsersBuffers) {
  std::vector<float*> buffers(20);
  for (float*& buffer : buffers) cudaMalloc(&buffer, sizeof(float));
  for (const auto& [used, asked] : {std::pair(3, 3), {20, 16}}) {
    GraphCache cache(stream);
    const auto body = [&, used = used] {
      for (int i = 0; i < used; ++i) toy::Increment(stream, buffers[i]);
    };
    const auto run = [&](int steps) { Repeat(steps, [&] { cache.Run(1, body); }); };
    EXPECT_EQ(CallsOf(run).at("cuPointerGetAttribute"), 100 * asked);
    cache.Drain();
  }
  for (float* buffer : buffers) cudaFree(buffer);
}

TEST_F(SteadyReplay, AllocatesNothingOnEitherBackEnd) {
  for (const Stream& on : {stream, FreshDevice(Backend::kCpu).NewStream()}) {
    Step step = MakeStep(on, {.recent_steps = 64});
    allocations = 0;
    Run(step, 20);
    EXPECT_GT(allocations, 0);
    allocations = 0;
    Run(step, 200);
    EXPECT_EQ(allocations, 0);
  }
}

}  // namespace
}  // namespace stepgraph

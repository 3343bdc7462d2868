#include <stdexcept>
#include <thread>

#include "failed_captures.h"
#include "raw_kernels.h"
#include "stepgraph/cuda/interop.h"

namespace stepgraph {

void FailCapturesAndRecover(const Stream& stream, const std::function<void()>& after_round) {
  const Device device = stream.device();
  const Array<> count(device, {0});
  const Stream side = device.NewStream();
  Event event(device);
  float local = 0;
  void* memory = nullptr;
  struct Fault {
    ErrorCode code;
    std::string remedy;
    std::function<void(StepContext&, cudaStream_t)> make;
  };
  const std::vector<Fault> faults = {
      {ErrorCode::kCapture, "read results after the step",
       [](StepContext&, cudaStream_t s) { cudaStreamSynchronize(s); }},
      {ErrorCode::kCapture, "read results after the step",
       [](StepContext&, cudaStream_t) { cudaDeviceSynchronize(); }},
      {ErrorCode::kCapture, "Allocate beforehand",
       [&](StepContext&, cudaStream_t) { cudaMalloc(&memory, 64); }},
      {ErrorCode::kCapture, "default stream",
       [&](StepContext&, cudaStream_t) { raw::Increment(nullptr, count.data()); }},
      {ErrorCode::kCapture, "default stream",
       [&](StepContext&, cudaStream_t) {
         cudaMemcpy(&local, count.data(), 4, cudaMemcpyDeviceToHost);
       }},
      {ErrorCode::kCapture, "Pinned",
       [&](StepContext&, cudaStream_t s) {
         cudaMemcpyAsync(&local, count.data(), 4, cudaMemcpyDeviceToHost, s);
       }},
      {ErrorCode::kCapture, "cudaFreeAsync",
       [&](StepContext&, cudaStream_t s) { cudaMallocAsync(&memory, 64, s); }},
      {ErrorCode::kCapture, "my own fault",
       [](StepContext&, cudaStream_t) { throw std::logic_error("my own fault"); }},
      {ErrorCode::kOutOfMemory, "out of memory",
       [](StepContext& c, cudaStream_t) { c.Scratch<float>(std::int64_t{1} << 45); }},
      {ErrorCode::kCapture, "never joined",
       [&](StepContext&, cudaStream_t) {
         stream.Record(event);
         side.Wait(event);
         toy::Increment(side, count.data());
       }},
  };
  const Fault* fault = nullptr;
  const auto body = [&](StepContext& c) {
    auto* words = c.Scratch<std::uint32_t>(4);
    toy::Words(c.stream(), words, 1, c.random());
    toy::Increment(c.stream(), count.data());
    if (fault != nullptr) fault->make(c, cuda::Native(c.stream()));
    c.Output("words", DeviceArray(words, {4}));
  };
  Step step(stream, body);
  step.Run();
  for (int round = 0; round < 10; ++round) {
    for (const Fault& next : faults) {
      fault = &next;
      EXPECT_THAT(ErrorOf(next.code, [&] { step.Run(); }), HasSubstr(next.remedy));
    }
    after_round();
  }
  fault = nullptr;
  EXPECT_EQ(count.First(), 1);
  Step twin(stream, body, {.mode = Mode::kEager});
  twin.Run();
  Repeat(3, [&] {
    EXPECT_EQ(step.Run().Values<std::uint32_t>(), twin.Run().Values<std::uint32_t>());
  });
  EXPECT_EQ(Modes(step.Drain()), "wcar");
}

namespace {

SUITE_ON_CUDA(Recovery);

// The error of a key's capture, whose body makes `fault` only while it is recorded.
std::string CaptureError(const Stream& stream,
                         const std::function<void(cudaStream_t, float*)>& fault) {
  const Array<> count(stream.device(), {0});
  GraphCache cache(stream);
  cache.Run(1, [&](cudaStream_t s) { raw::Increment(s, count.data()); });
  return ErrorOf(ErrorCode::kCapture, [&] {
    cache.Run(1, [&](cudaStream_t s) {
      raw::Increment(s, count.data());
      fault(s, count.data());
    });
  });
}

TEST_P(Recovery, TheFirstFaultIsNamedAndNotWhatFollowsFromIt) {
  const std::vector<std::function<void(cudaStream_t, float*)>> sequels = {
      [](cudaStream_t s, float* x) { raw::Increment(s, x); },
      [](cudaStream_t s, float* x) { raw::LaunchTooManyThreads(s, x); },
      [&](cudaStream_t, float* x) { toy::Increment(stream, x); },
      [](cudaStream_t, float*) { cudaGetLastError(); },
      [](cudaStream_t, float*) { throw std::runtime_error("the count is 0"); },
  };
  for (const auto& sequel : sequels) {
    const std::string error = CaptureError(stream, [&](cudaStream_t s, float* x) {
      cudaStreamSynchronize(s);
      sequel(s, x);
    });
    EXPECT_THAT(error, AllOf(::testing::StartsWith("the step synchronized"),
                             Not(HasSubstr("thread")), Not(HasSubstr("default stream"))));
  }
}

TEST_P(Recovery, AnErrorThatTheBodyClearsAndThrowsIsItsOwn) {
  for (const auto text_of : {cudaGetErrorName, cudaGetErrorString}) {
    const std::string error = CaptureError(stream, [&](cudaStream_t, float* x) {
      raw::Increment(nullptr, x);
      throw std::runtime_error(text_of(cudaGetLastError()));
    });
    EXPECT_THAT(error, HasSubstr("a launch or copy in the step, and not another thread"));
  }
}

TEST_P(Recovery, AFaultWhoseErrorWasLostIsNotGuessed) {
  cudaEvent_t outside = nullptr;
  cudaEventCreate(&outside);
  cudaEventRecord(outside, cuda::Native(stream));
  const std::string error = CaptureError(stream, [&](cudaStream_t s, float* x) {
    cudaStreamWaitEvent(s, outside, 0);
    raw::Increment(s, x);
  });
  EXPECT_THAT(error, AllOf(HasSubstr("an event from outside"), HasSubstr("error was lost")));
  cudaEventDestroy(outside);
}

TEST_P(Recovery, AnotherThreadsFaultIsNotBlamedOnTheStep) {
  const auto error_of = [&](const std::function<void(float*)>& fault) {
    return CaptureError(stream, [&](cudaStream_t, float* x) { std::thread(fault, x).join(); });
  };
  EXPECT_THAT(error_of([](float*) { cudaDeviceSynchronize(); }),
              AllOf(::testing::StartsWith("cudaDeviceSynchronize was called while"),
                    HasSubstr("so it was another thread"), Not(HasSubstr("allocated"))));
  EXPECT_THAT(error_of([](float* x) { raw::Increment(nullptr, x); }),
              AllOf(::testing::StartsWith("work went to a default stream"),
                    HasSubstr("so it was another thread")));
}

TEST_P(Recovery, ACaptureThatTheCallerHasOpenIsNamedAtEveryStageOfAKey) {
  const Array<> count(device, {0});
  const Stream other = device.NewStream();
  GraphCache cache(stream);
  const auto run = [&] { cache.Run(1, [&](cudaStream_t s) { raw::Increment(s, count.data()); }); };
  const auto error_within = [&](cudaStream_t captured, const std::function<void()>& action) {
    cuda::Check(cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal), "beginning");
    std::string error = ErrorOf(ErrorCode::kCapture, action);
    cudaGraph_t graph = nullptr;
    if (cudaStreamEndCapture(captured, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    cudaGetLastError();
    return error;
  };
  const auto names_it = HasSubstr("a capture is open that is not this step's");
  Repeat(5, [&] {
    EXPECT_THAT(error_within(cuda::Native(stream), run), names_it);
    run();
    EXPECT_THAT(error_within(cuda::Native(other), [&] { cache.Drain(); }), names_it);
    cache.Drain();
  });
  EXPECT_EQ(count.First(), 5);
  EXPECT_EQ(Modes(cache.Drain()), "wcarr");
}

TEST_P(Recovery, AHundredFailedCapturesLeaveAllUsable) {
  for (const Stream& captured : {stream, device.stream()}) {
    std::vector<std::size_t> held;
    FailCapturesAndRecover(captured, [&] { held.push_back(device.allocated_bytes()); });
    EXPECT_THAT(held, Each(held.front()));
  }
}

}  // namespace
}  // namespace stepgraph

// Wrong use throws, and neither hangs nor crashes.

#include <cstdlib>
#include <iostream>
#include <memory>
#include <thread>
#include <utility>

#include "cache_testing.h"
#include "stepgraph/ops.h"

namespace stepgraph {
namespace {

SUITE_ON_ALL_BACKENDS(Misuse);

template <typename T>
void ExpectRefusedAfterAMove(T object, const std::function<void(std::type_identity_t<T>&)>& use) {
  T other = std::move(object);
  // NOLINTNEXTLINE(bugprone-use-after-move)
  EXPECT_THAT(Refusal([&] { use(object); }), HasSubstr("moved from"));
  use(other);
}

TEST_P(Misuse, AnObjectThatWasMovedFromThrows) {
  const Array<> value(device, {0});
  const auto work = [&] { toy::Increment(stream, value.data()); };
  const GraphCache cache(stream);
  Parameters parameters(device);
  parameters.Add("w", {1}, Init::Constant(0));
  ExpectRefusedAfterAMove(stream, [](Stream& s) { s.Synchronize(); });
  ExpectRefusedAfterAMove(stream, [](Stream& s) { const GraphCache on_it(s); });
  ExpectRefusedAfterAMove(Event(device), [&](Event& event) { stream.Record(event); });
  ExpectRefusedAfterAMove(Pinned<int>(device), [](Pinned<int>& pinned) { *pinned = 1; });
  ExpectRefusedAfterAMove(stream.Capture(work), [](Graph& graph) { graph.Instantiate(); });
  ExpectRefusedAfterAMove(stream.Capture(work).Instantiate(),
                          [&](Executable& executable) { executable.Launch(stream); });
  ExpectRefusedAfterAMove(GraphCache(stream), [&](GraphCache& c) { c.Run(1, work); });
  ExpectRefusedAfterAMove(GraphCache(stream), [](GraphCache& c) { const Readback of_it(c); });
  ExpectRefusedAfterAMove(Step(stream, [&](StepContext&) { work(); }), [](Step& s) { s.Run(); });
  ExpectRefusedAfterAMove(StagedScalar<>(cache), [](StagedScalar<>& scalar) { scalar.Set(1); });
  ExpectRefusedAfterAMove(Readback(cache), [&](Readback& back) { back.Fetch(value.data()); });
  ExpectRefusedAfterAMove(parameters, [](Parameters& p) { p.count(); });
  ExpectRefusedAfterAMove(parameters, [](Parameters& p) { const Optimizer of_them(p, {}); });
  ExpectRefusedAfterAMove(Optimizer(parameters, {}), [](Optimizer& o) { o.state(); });
}

TEST_P(Misuse, AStepOrCacheThatIsDestroyedFromWithinFinishesItsCall) {
  const Array<> count(device, {0});
  const std::size_t before = device.allocated_bytes();
  for (const int in_body_call : {0, 1, 2, 3}) {  // Or else in the callback.
    count.Set({0});
    int bodies = 0;
    std::unique_ptr<Step> step;
    step = std::make_unique<Step>(stream, [&](StepContext& c) {
      if (++bodies == in_body_call) step.reset();
      toy::Increment(c.stream(), count.data());
      c.Output("count", DeviceArray(count.data(), {}));
    });
    step->OnStep([&](const StepRecord&, const Result&) { step.reset(); });
    float calls = 0;
    while (step) EXPECT_EQ(step->Run().Value(), ++calls);

    bodies = 0;
    auto cache = std::make_unique<GraphCache>(stream, Options{.in_flight = 2});
    cache->OnStep([&](const StepRecord&) { cache.reset(); });
    for (; cache; ++calls) {
      cache->Run(1, [&](const Stream& given) {
        if (++bodies == in_body_call) cache.reset();
        toy::Increment(given, count.data());
      });
    }
    EXPECT_EQ(count.First(), calls);
  }
  EXPECT_EQ(device.allocated_bytes(), before);
}

TEST_P(Misuse, ASecondThreadIsRefusedAStreamThatIsBeingRecorded) {
  const Array<> count(device, {0});
  const auto work = [&] { toy::Increment(device.stream(), count.data()); };
  GraphCache first(device);
  GraphCache second(device);
  Readback readback(second);
  const std::vector<std::function<void()>> intrusions = {
      [&] { second.Run(1, work); },           [&] { const GraphCache third(device); },
      [&] { readback.Fetch(count.data()); },  [&] { device.stream().Synchronize(); },
      [&] { device.stream().Capture(work); }, [&] { Spin(device, 0); }};
  const auto intrude = [&] {
    for (const auto& intrusion : intrusions) {
      EXPECT_THAT(Refusal(intrusion), HasSubstr("two threads are using one stream"));
    }
  };
  first.Run(1, work);
  Repeat(4, [&] {
    first.Run(1, [&] {
      work();
      std::thread(intrude).join();
    });
  });
  EXPECT_EQ(count.First(), 5);
}

TEST_P(Misuse, ARecordingIsRefusedAStreamThatASecondThreadIsUsing) {
  const Array<> count(device, {0});
  const auto work = [&] { toy::Increment(stream, count.data()); };
  GraphCache first(stream, {.fall_back = true});
  GraphCache second(stream);
  first.Run(1, work);
  second.Run(1, [&] {
    std::thread([&] {
      EXPECT_THAT(Refusal([&] { first.Run(1, work); }), HasSubstr("two threads"));
    }).join();
  });
  Repeat(3, [&] { first.Run(1, work); });
  EXPECT_EQ(Modes(first.Drain()), "wcar");
}

TEST_P(Misuse, ASecondThreadsBareLaunchIsRecordedAndBlamedIfItComesOnlyOnce) {
  const Array<> count(device, {0});
  const auto work = [&] { toy::Increment(stream, count.data()); };
  GraphCache cache(stream);
  Repeat(5, [&] { cache.Run(1, [&] { std::thread(work).join(); }); });
  EXPECT_EQ(count.First(), 5);
  int calls = 0;
  const auto body = [&] {
    work();
    if (++calls == 2) std::thread(work).join();
  };
  EXPECT_THAT(ErrorOf(ErrorCode::kStaleGraph, [&] { Repeat(3, [&] { cache.Run(2, body); }); }),
              AllOf(HasSubstr("a second thread"), Not(HasSubstr("branch"))));
}

TEST_P(Misuse, AnOpInAGraphCacheIsToldToUseAStep) {
  const Tensor x = Tensor::FromHost(device, HostArray(std::vector<float>{1, 2}));
  for (const std::function<void()>& body :
       std::vector<std::function<void()>>{[&] { Spin(device, 0); }, [&] { Relu(x); }}) {
    GraphCache cache(device);
    EXPECT_THAT(ErrorOf(ErrorCode::kCapture, [&] { Repeat(2, [&] { cache.Run(1, body); }); }),
                HasSubstr("use a Step"));
  }
}

void Queue(const Stream& stream, std::function<void()>& callback) {
  stream.Call([](void* data) { (*static_cast<std::function<void()>*>(data))(); }, &callback);
}

TEST_P(Misuse, ACacheMayBeMovedAndDestroyedDuringItsCheck) {
  const Array<> count(device, {0});
  auto cache = std::make_unique<GraphCache>(stream);
  const CheckReport report = cache->Check(State().Add("count", count.data(), 1), 6, [&](int pass) {
    if (pass == 3) cache = std::make_unique<GraphCache>(std::move(*cache));
    if (pass == 5) cache.reset();
    if (cache) cache->Run(1, [&] { toy::Increment(stream, count.data()); });
  });
  EXPECT_EQ(report.replayed_steps, 3);
}

TEST_P(Misuse, ANullCallbackIsRefused) {
  EXPECT_THAT(Refusal([&] { stream.Call(nullptr, nullptr); }), HasSubstr("needs a function"));
}

TEST_P(Misuse, ACallbackIsRefusedWhatCouldWaitForItAndMayDestroyABuffer) {
  const Array<> value(device, {0});
  GraphCache cache(stream);
  const std::size_t before = device.allocated_bytes();
  auto buffer = std::make_unique<DeviceBuffer>(device, 64);
  const std::vector<std::function<void()>> calls = {[&] { device.Synchronize(); },
                                                    [&] { stream.Synchronize(); },
                                                    [&] { const DeviceBuffer another(device, 64); },
                                                    [&] { stream.Zero(value.data(), 4); },
                                                    [&] { cache.Drain(); },
                                                    [&] { Spin(device, 0); }};
  std::function<void()> callback = [&] {
    for (const auto& call : calls) EXPECT_THAT(Refusal(call), HasSubstr("in a stream's callback"));
    buffer.reset();
  };
  Queue(stream, callback);
  stream.Synchronize();
  EXPECT_EQ(buffer, nullptr);
  buffer = std::make_unique<DeviceBuffer>(device, 64);
  buffer.reset();
  EXPECT_EQ(device.allocated_bytes(), before);
}

TEST_P(Misuse, WhatACallbackThrowsReachesWhoeverWaits) {
  const auto run = [&] {
    int calls = 0;
    std::function<void()> callback = [&] {
      if (++calls == 5) device.Synchronize();
    };
    GraphCache cache(stream);
    std::cerr << ErrorOf(ErrorCode::kDeviceLost, [&] {
      Repeat(5, [&] { cache.Run(1, [&] { Queue(stream, callback); }); });
      cache.Drain();
    });
    std::_Exit(0);
  };
  EXPECT_EXIT(run(), ::testing::ExitedWithCode(0), "Device::Synchronize is not allowed");
}

}  // namespace
}  // namespace stepgraph

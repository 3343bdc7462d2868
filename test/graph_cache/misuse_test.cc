// Wrong use throws, and neither hangs nor crashes.

#include <memory>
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

}  // namespace
}  // namespace stepgraph

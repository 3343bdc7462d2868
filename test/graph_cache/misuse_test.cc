// Wrong use throws, and neither hangs nor crashes.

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

}  // namespace
}  // namespace stepgraph

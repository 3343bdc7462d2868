#include "stepgraph/graph_cache/region.h"

#include <nlohmann/json.hpp>

#include "simulated.h"
#include "stepgraph/graph_cache/trace.h"
#include "stepgraph/ops/runtime.h"

namespace stepgraph {
namespace {

using Regions = Simulated;

TEST_F(Regions, EachStepInFlightReportsItsOwnTimes) {
  int length = 0;
  const auto body = [&](StepContext& /*c*/) {
    Region(stream, "forward", [&] { Spin(device, 1000 * length); });
    Region(stream, "backward", [&] { Region(stream, "inner", [&] { Spin(device, 3000); }); });
  };
  Step step(stream, body, {.in_flight = 16, .time_regions = true});
  for (int i = 0; i < 20; ++i) {
    length = 1 + i % 2;
    step.Run({}, {{"length", length}});
  }
  const Ledger& ledger = step.Drain();
  for (const StepRecord& record : ledger.Recent()) {
    ASSERT_THAT(record.regions, SizeIs(3));
    EXPECT_NEAR(record.regions[0].us, record.step % 2 == 1 ? 1000 : 2000, 50) << record.step;
    EXPECT_NEAR(record.regions[2].us, 3000, 50) << record.step;
    EXPECT_NEAR(record.regions[1].us, 3000, 50) << record.step;
    EXPECT_EQ(record.regions[2].depth, 1);
  }
  EXPECT_THAT(
      ledger.keys().front().graph.regions,
      ElementsAre(::testing::Key("forward"), ::testing::Key("backward"), ::testing::Key("inner")));
}

// The simulator's cost of a kernel stands in for a duration that differs between replays of one
// graph.
TEST_F(Regions, AReplayDoesNotOverwriteTheTimesOfTheOneBefore) {
  const Array<> value(device, {0});
  GraphCache cache(stream, {.in_flight = 16, .time_regions = true});
  for (int i = 1; i <= 10; ++i) {
    static std::array<double, 11> costs;
    costs[i] = 100 * i;
    stream.Call([](void* cost) { cuda_sim::Configure({.work_us = *static_cast<double*>(cost)}); },
                &costs[i]);
    cache.Run(1, [&] { Region(stream, "add", [&] { toy::Increment(stream, value.data()); }); });
  }
  const std::vector<StepRecord> records = cache.Drain().Recent();
  for (std::size_t i = 1; i < records.size(); ++i) {
    EXPECT_GT(records[i].regions[0].us, records[i - 1].regions[0].us + 50) << i;
  }
}

TEST_F(Regions, CostNothingUnlessTimed) {
  Step step(stream, [&](StepContext& c) { Region(c.stream(), "all", [&] { Spin(device, 10); }); });
  Repeat(3, [&] { step.Run(); });
  EXPECT_EQ(step.Drain().keys().front().nodes, 1);
  EXPECT_THAT(step.ledger().Recent().back().regions, IsEmpty());
}

TEST_F(Regions, AnyNameStaysTextInATrace) {
  Step step(stream,
            [&](StepContext& c) { Region(c.stream(), "a\"},\n\xFF", [&] { Spin(device, 10); }); },
            {.time_regions = true});
  step.Run();
  const auto events = nlohmann::json::parse(ToTrace(step.Drain()))["traceEvents"];
  EXPECT_EQ(std::ranges::count_if(
                events, [](const auto& event) { return event["name"] == "a\"},\n\uFFFD"; }),
            1);
}

}  // namespace
}  // namespace stepgraph

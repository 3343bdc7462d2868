// Mode::kAuto, on the simulator's virtual clock.

#include <absl/strings/str_join.h>

#include <cmath>
#include <sstream>

#include "simulated.h"
#include "stepgraph/ops/runtime.h"
#include "stepgraph/report/summary.h"

namespace stepgraph {
namespace {

using ::testing::EndsWith;

class Auto : public Simulated {
 protected:
  // Under a key of 1, the body gives a graph a longer kernel than an eager step.
  void Run(GraphCache& cache, int key) {
    cache.Run(key, [&] {
      cudaStreamCaptureStatus status{};
      cudaStreamIsCapturing(cuda::Native(stream), &status);
      const bool slow = key == 1 && status == cudaStreamCaptureStatusActive;
      Repeat(slow ? 60 : 10, [&] { stream.Zero(scratch.data(), sizeof(float)); });
      toy::Increment(stream, count.data());
    });
  }

  const Array<> count{device, {0}};
  const Array<> scratch{device, {0}};
};

TEST_F(Auto, EachKeyKeepsItsFasterWayAndSaysWhy) {
  cuda_sim::Configure({.call_us = 5, .work_us = 2});
  GraphCache cache(stream, {.mode = Mode::kAuto});
  Repeat(50, [&] { Run(cache, 0); });
  EXPECT_THAT(Modes(cache.Drain()),
              "wca" + absl::StrJoin(std::vector<std::string>(12, "re"), "") + std::string(23, 'r'));
  Repeat(50, [&] { Run(cache, 1); });
  EXPECT_THAT(Modes(cache.Drain()), EndsWith("rrrr" + std::string(19, 'e')));
  EXPECT_THAT(Reasons(cache.ledger(), CacheEvent::Kind::kChoice),
              ElementsAre(EndsWith("so it keeps its graph"), EndsWith("so it runs eagerly")));
  EXPECT_THAT(Reasons(cache.ledger(), CacheEvent::Kind::kEviction),
              ElementsAre("eager steps were faster"));
  EXPECT_THAT(count.Get(), ElementsAre(100));

  const Summary summary = Summarize(cache.ledger());
  const KeyStats& stats = summary.keys[0].stats;
  const double cost = stats.setup_us[Phase::kCapture] + stats.setup_us[Phase::kAudit];
  EXPECT_EQ(summary.keys[0].break_even,
            std::ceil(cost / (stats.details.race->eager_us - stats.details.race->graph_us)));
  EXPECT_GT(stats.details.race->eager_us, 55);  // Eleven launches.
  EXPECT_NEAR(stats.details.race->graph_us, 22, 10);
  EXPECT_EQ(summary.keys[1].break_even, INFINITY);
  std::ostringstream text;
  text << summary;
  EXPECT_THAT(text.str(), AllOf(HasSubstr("timed both ways: an eager step took"),
                                HasSubstr("why eager: eager steps were faster")));
}

TEST_F(Auto, ACloseRaceGoesToTheGraph) {
  Step step(stream, [&](StepContext& /*c*/) { Spin(device, 5000); }, {.mode = Mode::kAuto});
  Repeat(40, [&] { step.Run(); });
  EXPECT_THAT(Modes(step.Drain()), EndsWith("rrrrrrrr"));
  EXPECT_THAT(step.ledger().keys().front().choice, HasSubstr("keeps its graph"));
}

TEST_F(Auto, AStrictCacheRunsNoEagerStepAndStillRefusesANewKey) {
  GraphCache cache(stream, {.mode = Mode::kAuto});
  Repeat(3, [&] { Run(cache, 1); });
  cache.SetStrict(true);
  Repeat(40, [&] { Run(cache, 1); });
  EXPECT_EQ(Modes(cache.Drain()), "wca" + std::string(40, 'r'));
  EXPECT_THROW(Run(cache, 0), Error);
}

TEST_F(Auto, InvalidatingStartsTheRaceAgain) {
  GraphCache cache(stream, {.mode = Mode::kAuto});
  for (int race = 1; race <= 2; ++race) {
    Repeat(40, [&] { Run(cache, 1); });
    EXPECT_THAT(Reasons(cache.Drain(), CacheEvent::Kind::kChoice), SizeIs(race));
    cache.Invalidate();
  }
}

TEST_F(Auto, ItNeedsTheDevicesTimes) {
  EXPECT_THROW(GraphCache(stream, {.mode = Mode::kAuto, .time_device = false}), Error);
}

}  // namespace
}  // namespace stepgraph

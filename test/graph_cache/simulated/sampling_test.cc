// Timing one step in N, against timing all of the same run.

#include <nlohmann/json.hpp>

#include <cmath>
#include <sstream>

#include "raw_kernels.h"
#include "simulated.h"
#include "stepgraph/report/export.h"

namespace stepgraph {
namespace {

using internal::Cause;
using ::testing::ContainsRegex;

class Sampling : public Simulated {
 protected:
  // Step i has the key and the length that `length_us` gives, and `between` follows it.
  Summary Run(int every, const std::function<int(int)>& length_us,
              const std::function<void(int, GraphCache&)>& between = nullptr) {
    GraphCache cache(stream, {.time_every = every});
    for (int i = 0; i < 2000; ++i) {
      const int us = length_us(i);
      cache.Run(us, [&] { SpinOnStream(us); });
      if (between) between(i, cache);
    }
    recent = cache.Drain().Recent();
    return Summarize(cache.ledger());
  }

  // A kernel takes the simulated device 10 µs.
  void SpinOnStream(int us) {
    Repeat(us / 10, [&] { raw::Increment(cuda::Native(stream), value.data()); });
  }

  static void ExpectAlike(const Summary& sampled, const Summary& all) {
    const double wall_us = all.details.wall.total();
    EXPECT_NEAR(sampled.details.wall.total(), wall_us, 0.03 * wall_us);
    for (const Cause cause : {Cause::kRunning, Cause::kYourCode, Cause::kWaiting}) {
      EXPECT_NEAR(sampled.details.wall[cause], all.details.wall[cause], 0.03 * wall_us);
    }
    EXPECT_EQ(sampled.verdict, all.verdict);
  }

  Array<> value{device, {0}};
  std::vector<StepRecord> recent;
};

int Steady(int /*step*/) { return 100; }

TEST_F(Sampling, TimesAKeysFirstStepsAndThenOneInN) {
  const Summary summary = Run(20, Steady);
  ASSERT_THAT(recent, SizeIs(2000));
  int timed = 0;
  for (const StepRecord& step : recent) {
    const bool is_timed = !std::isnan(step.us[Phase::kExecute]);
    EXPECT_TRUE(is_timed || step.step > 18) << step.step;
    EXPECT_EQ(std::isnan(step.us[Phase::kIdle]), !is_timed) << step.step;
    EXPECT_EQ(std::isnan(step.us[Phase::kQueue]), !is_timed) << step.step;
    EXPECT_GT(step.us[Phase::kDispatch] + step.us[Phase::kWarmup], 0) << step.step;
    if (is_timed && step.step > 18) {
      ++timed;
      EXPECT_NEAR(step.us[Phase::kExecute], 100, 0.1) << step.step;
      EXPECT_NEAR(step.us[Phase::kQueue], 300, 5) << step.step;
    }
  }
  EXPECT_NEAR(timed, 100, 10);
  EXPECT_EQ(summary.totals.estimated_steps, 2000 - 18 - timed);
}

TEST_F(Sampling, EstimatesABusyDeviceAndABusyHost) {
  ExpectAlike(Run(16, Steady), Run(1, Steady));
  const auto loader = [](int /*step*/, GraphCache& /*cache*/) { cuda_sim::SleepHost(400); };
  ExpectAlike(Run(16, Steady, loader), Run(1, Steady, loader));
}

// The first steps are starved, and show no such gap.
TEST_F(Sampling, TellsOtherWorkBetweenStepsFromTheirOwn) {
  const auto other_work = [&](int /*step*/, GraphCache& /*cache*/) { SpinOnStream(100); };
  const Summary sampled = Run(16, Steady, other_work);
  ExpectAlike(sampled, Run(1, Steady, other_work));
  EXPECT_THAT(sampled.notes, Each(Not(HasSubstr("Steps got"))));
}

// The long steps are also late, as they take longer to record; but the device is busy until then.
TEST_F(Sampling, InventsNoOtherWorkWhereAKeysStepsDifferInLength) {
  const auto run = [&](int every) {
    GraphCache cache(stream, {.mode = Mode::kUpdate, .time_every = every});
    for (int i = 0; i < 1000; ++i) cache.Run(1, [&] { SpinOnStream(i % 10 == 9 ? 400 : 40); });
    return Summarize(cache.Drain());
  };
  const Summary sampled = run(64);
  EXPECT_EQ(sampled.verdict, run(1).verdict) << sampled;
  EXPECT_LT(sampled.details.wall[Cause::kOtherWork], 0.03 * sampled.details.wall.total());
}

TEST_F(Sampling, SeesEveryKeyOfThoseThatTakeTurns) {
  const auto in_turn = [](int step) { return step % 2 == 0 ? 50 : 300; };
  const Summary sampled = Run(16, in_turn);
  for (const KeySummary& key : sampled.keys) {
    const Timings& timings = key.stats.graph;
    const Distribution& execute = timings.us[Phase::kExecute];
    EXPECT_GT(execute.count(), 16 + 40);
    EXPECT_NEAR((execute.total() + timings.details.estimated_us[Phase::kExecute]) / 999,
                static_cast<double>(key.stats.batch), 2);
  }
}

// Scaled up from the samples, a stall would be lost, or counted N times.
TEST_F(Sampling, CountsARareStallOnceAndNamesIt) {
  const auto save = [](int step, GraphCache& /*cache*/) {
    if (step % 500 == 250) cuda_sim::SleepHost(100'000);
  };
  const Summary sampled = Run(64, Steady, save);
  ExpectAlike(sampled, Run(1, Steady, save));
  EXPECT_THAT(sampled.notes,
              testing::Contains(HasSubstr("every 500th step, 100 ms, in your loop")));
}

TEST_F(Sampling, KeepsTheWallTimeAcrossDrainsAndNewKeys) {
  const auto growing = [](int step) { return 100 + step / 300 * 10; };
  const auto drain = [](int step, GraphCache& cache) {
    if (step % 70 == 0) cache.Drain();
  };
  const double begin_us = cuda_sim::HostMicroseconds();
  const Summary sampled = Run(32, growing, drain);
  const double took_us = cuda_sim::HostMicroseconds() - begin_us;
  EXPECT_NEAR(sampled.details.wall.total(), took_us, 0.001 * took_us);
  EXPECT_NEAR(sampled.totals.us[Phase::kExecute] + sampled.totals.us[Phase::kIdle],
              sampled.details.wall.total(), 1e-3);
  ExpectAlike(sampled, Run(1, growing, drain));
}

TEST_F(Sampling, ReportsMarkWhatIsEstimated) {
  const Summary summary = Run(16, Steady);
  std::ostringstream table;
  table << summary;
  EXPECT_THAT(table.str(), AllOf(ContainsRegex("execute +100 µs +100 µs +~200 ms"),
                                 HasSubstr("steps are estimates")));
  const auto json = nlohmann::json::parse(ToJson(summary));
  const auto& execute = json["shapes"][0]["execute_us"];
  EXPECT_NEAR(execute["total"], 100 * execute["count"].get<double>(), 5);
  EXPECT_NEAR(execute["estimated_total"], 199'900, 200);
  EXPECT_TRUE(json["timeline"][18]["execute_us"].is_null());
  EXPECT_THAT(CsvRow(recent[18], 0), HasSubstr(",nan,nan,nan,"));
  EXPECT_THAT(ToJson(Run(1, Steady)), Not(HasSubstr("estimated_total")));
}

TEST_F(Sampling, ComesFromTheEnvironmentAndRefusesNonsense) {
  const auto setting = [&](const Options& options = {}) {
    return GraphCache(stream, options).ledger().details().settings.at("time_every");
  };
  EXPECT_THAT(Refusal([&] { setting({.time_every = 0}); }), HasSubstr("from 1 to 1024"));
  {
    const ScopedVariable every("STEPGRAPH_TIME_EVERY", "often");
    EXPECT_THAT(Refusal(setting), HasSubstr("STEPGRAPH_TIME_EVERY"));
  }
  const ScopedVariable every("STEPGRAPH_TIME_EVERY", "50");
  EXPECT_EQ(setting(), "50");
  EXPECT_EQ(setting({.time_regions = true}), "1");
}

class EveryPace : public Simulated {
 protected:
  static void ForEach(const std::function<void(const Options&)>& test) {
    for (const int every : {0, 16, 1}) {
      for (const int in_flight : {1, 4, 1024}) {
        SCOPED_TRACE(testing::Message() << "every " << every << ", in flight " << in_flight);
        test({.in_flight = in_flight, .time_device = every > 0, .time_every = std::max(every, 1)});
      }
    }
  }
};

TEST_F(EveryPace, GivesARowForEachStepAndTheSameBits) {
  constexpr int kSteps = 10'000;
  const auto rate = [](int step) { return 1.0F / static_cast<float>(step + 3); };
  std::vector<float> expected(kSteps);
  for (int i = 0; i < kSteps; ++i) expected[i] = (i > 0 ? expected[i - 1] : 1) - rate(i);
  ForEach([&](const Options& options) {
    const Array<> weight(device, {1});
    Step step(
        stream,
        [&](StepContext& c) {
          raw::SgdUpdate(cuda::Native(stream), weight.data(), c.Scalar("rate").address(), 1);
          cudaMemcpyAsync(c.Output<float>("weight"), weight.data(), sizeof(float),
                          cudaMemcpyDeviceToDevice, cuda::Native(stream));
        },
        options);
    std::vector<float> seen;
    step.OnStep([&](const StepRecord& record, const Result& result) {
      seen.push_back(result.Value());
      EXPECT_EQ(record.step, seen.size());
    });
    for (int i = 0; i < kSteps; ++i) step.Run({{"rate", rate(i)}});
    EXPECT_EQ(step.Drain().totals().steps, kSteps);
    EXPECT_TRUE(seen == expected);
  });
}

// The simulated device works only when it is asked, so nothing but the cache's own queries finds
// it.
TEST_F(EveryPace, ReportsAFaultWithinTheStepsInFlightAndOneMore) {
  ForEach([&](const Options& options) {
    for (const double work_us : {0.1, 1000.0}) {
      cuda_sim::Reset({.work_us = work_us});
      const Array<> value(device, {0});
      GraphCache cache(stream, options);
      const auto run = [&] {
        cache.Run(1, [&] { raw::Increment(cuda::Native(stream), value.data()); });
      };
      Repeat(40, run);
      float on_host = 0;
      raw::Increment(cuda::Native(stream), &on_host);
      ErrorOf(ErrorCode::kDeviceLost, [&] { Repeat(options.in_flight + 1, run); });
    }
  });
}

}  // namespace
}  // namespace stepgraph

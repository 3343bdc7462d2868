// Each kernel's time in the reports, against the simulator's own durations.

#include <nlohmann/json.hpp>

#include <sstream>

#include "cuda_sim/cupti_usage.h"
#include "simulated.h"
#include "stepgraph/graph_cache/region.h"
#include "stepgraph/graph_cache/trace.h"
#include "stepgraph/ops/runtime.h"
#include "stepgraph/report/export.h"
#include "stepgraph/report/saved.h"

namespace stepgraph {
namespace {

using ::testing::FieldsAre;

class KernelReports : public Simulated {
 protected:
  Step Timed(double backward_us = 700, Options options = {}) {
    options.time_kernels = true;
    return {stream,
            [=, this](StepContext& c) {
              toy::Increment(c.stream(), value.data());
              Region(c.stream(), "forward", [&] { Repeat(2, [&] { Spin(device, 100); }); });
              Region(c.stream(), "backward", [&] {
                Region(c.stream(), "<inner>", [&] { Spin(device, backward_us); });
                Repeat(3, [&] { toy::Increment(c.stream(), value.data()); });
              });
            },
            options};
  }
  static nlohmann::json TimesOf(Step& step) {
    return nlohmann::json::parse(ToJson(Summarize(step.Drain())))["shapes"][0]["kernel_times"];
  }

  const Array<> value{device, {0}};
  const Array<> other{device, {0}};
};

TEST_F(KernelReports, ListKernelsByTimeWithTheirCountsSharesAndRegions) {
  Step step = Timed();
  Repeat(50, [&] { step.Run(); });
  const nlohmann::json times = TimesOf(step);
  EXPECT_EQ(times["replays"], 48);
  EXPECT_EQ(times["left_out"], 0);
  const std::vector<std::tuple<std::string, std::string, int, double>> expected = {
      {"Spin", "backward/<inner>", 1, 700},
      {"Spin", "forward", 2, 200},
      {"AddConstant", "backward", 3, 30},
      {"AddConstant", "", 1, 10}};
  ASSERT_THAT(times["kernels"], SizeIs(expected.size()));
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const auto& [name, region, count, us] = expected[i];
    const nlohmann::json& kernel = times["kernels"][i];
    EXPECT_EQ(kernel["name"], name);
    EXPECT_EQ(kernel["region"], region);
    EXPECT_EQ(kernel["count"], count);
    // A spin ends at its first look at the clock after its time is up.
    EXPECT_NEAR(kernel["us"].get<double>(), us, name == "Spin" ? 2 * count : 1e-3);
    EXPECT_NEAR(kernel["share"].get<double>(), us / times["execute_us"].get<double>(), 0.01);
  }
  const Summary summary = Summarize(step.ledger());
  std::ostringstream table;
  table << summary;
  EXPECT_THAT(table.str(), ::testing::ContainsRegex("Spin +backward/<inner> +1 +70. µs +[67].%"));
  EXPECT_THAT(ToHtml({"", ToJson(summary)}), HasSubstr("<td>backward/&lt;inner&gt;</td>"));
}

TEST_F(KernelReports, TheTraceHasEachKernelWithinItsStep) {
  Step step = Timed();
  Repeat(5, [&] { step.Run(); });
  const auto trace = nlohmann::json::parse(ToTrace(step.Drain()));
  std::map<std::string, nlohmann::json> on_device;
  int kernels = 0;
  for (const nlohmann::json& event : trace["traceEvents"]) {
    if (event["ph"] != "X") continue;
    if (event["tid"] == 3) on_device[event["name"]] = event;
    if (event["tid"] < 4) continue;
    ++kernels;
    const nlohmann::json& outer = on_device.at("step " + event["args"]["step"].dump());
    const auto end = [](const auto& slice) { return double{slice["ts"]} + double{slice["dur"]}; };
    EXPECT_GE(event["ts"], outer["ts"]);
    EXPECT_LE(end(event), end(outer));
  }
  EXPECT_EQ(kernels, 3 * 7);
}

TEST_F(KernelReports, CompareNamesTheKernelThatGotSlower) {
  const auto report = [&](double backward_us) {
    Step step = Timed(backward_us);
    Repeat(30, [&] { step.Run(); });
    return SavedReport{"", ToJson(Summarize(step.Drain()))};
  };
  const Comparison comparison = Compare(report(700), report(900));
  EXPECT_TRUE(comparison.regressed);
  EXPECT_THAT(comparison.text,
              AllOf(::testing::ContainsRegex("Spin +backward/<inner> +70. µs +90. µs"),
                    Not(HasSubstr("forward")), Not(HasSubstr("AddConstant"))));
}

TEST_F(KernelReports, AReplayWithLostRecordsIsLeftOutAndCounted) {
  cuda_sim::Configure({.cupti_drops_every = 100});
  Step step = Timed();
  Repeat(50, [&] { step.Run(); });
  const nlohmann::json times = TimesOf(step);
  EXPECT_GT(times["left_out"], 0);
  EXPECT_EQ(times["replays"].get<int>() + times["left_out"].get<int>(), 48);
  EXPECT_EQ(times["kernels"][1]["count"], 2);
}

TEST_F(KernelReports, ACopysSecondRecordDoesNotHideALostKernel) {
  cuda_sim::Configure({.cupti_drops_every = 2, .cupti_doubles_copies = true});
  const Pinned<float> one(device, 1);
  GraphCache cache(stream, {.time_kernels = true});
  Repeat(20, [&] {
    cache.Run(1, [&] {
      stream.CopyToDevice(value.data(), one.get(), sizeof(float));
      toy::Increment(stream, value.data());
    });
  });
  const auto& times = cache.Drain().keys().front().details.kernel_times;
  EXPECT_EQ(times.replays, 0);
  EXPECT_EQ(times.left_out, 18);
}

TEST_F(KernelReports, OnForkedStreamsAKernelHasTheRegionsThatWereOpenWhenItBegan) {
  const Stream side = device.NewStream();
  Event event(device);
  GraphCache cache(stream, {.time_kernels = true});
  Repeat(10, [&] {
    cache.Run(1, [&] {
      stream.Record(event);
      side.Wait(event);
      // This region is recorded first, and runs last.
      Repeat(20, [&] { side.Zero(value.data(), sizeof(float)); });
      Region(side, "late", [&] { Repeat(3, [&] { toy::Increment(side, value.data()); }); });
      Region(stream, "early", [&] { Repeat(2, [&] { toy::Increment(stream, other.data()); }); });
      side.Record(event);
      stream.Wait(event);
    });
  });
  std::map<std::string, std::uint64_t> runs;
  const Ledger& ledger = cache.Drain();
  for (const auto& total : ledger.keys().front().details.kernel_times.kernels) {
    if (total.name == "AddConstant") runs[total.region] = total.runs;
  }
  EXPECT_THAT(runs, ElementsAre(FieldsAre("early", 2 * 8), FieldsAre("late", 3 * 8)));
}

TEST_F(KernelReports, AProgramThatCallsExitHasTheTimesOfItsLastReplays) {
  const auto run = [&] {
    const ScopedVariable report("STEPGRAPH_REPORT", "-");
    GraphCache earlier(stream);
    Step step = Timed();
    Repeat(10, [&] { step.Run(); });
    std::exit(0);
  };
  EXPECT_EXIT(run(), ::testing::ExitedWithCode(0), "the mean of 8 timed replays");
}

TEST_F(KernelReports, CuptiIsLetGoAfterEnoughReplays) {
  GraphCache cache(stream, {.time_kernels = true});
  const auto usage_before = cuda_sim::CurrentCuptiUsage();
  Repeat(510, [&] { cache.Run(1, [&] { toy::Increment(stream, value.data()); }); });
  EXPECT_NE(cuda_sim::CurrentCuptiUsage(), usage_before);
  EXPECT_EQ(cuda_sim::CurrentCuptiUsage(), cuda_sim::CuptiUsage());
  EXPECT_EQ(cache.Drain().keys().front().details.kernel_times.replays, 500);
}

TEST_F(KernelReports, WithoutCuptiTheStepsRunAndTheReportSaysWhy) {
  cuda_sim::Configure({.cupti_busy = true});
  EXPECT_THROW(Timed(700, {.warnings_as_errors = true}), Error);
  Step step = Timed(700, {.print = Silence});
  Repeat(10, [&] { step.Run(); });
  EXPECT_TRUE(TimesOf(step).is_null());
  EXPECT_THAT(Summarize(step.ledger()).notes, ::testing::Contains(HasSubstr("another tool")));
  EXPECT_THAT(value.Get(), ElementsAre(40));
}

}  // namespace
}  // namespace stepgraph

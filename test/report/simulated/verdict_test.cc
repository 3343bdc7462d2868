// Loops whose true cause is known, on the simulator's virtual clock.

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <random>
#include <sstream>
#include <thread>

#include "raw_kernels.h"
#include "simulated.h"
#include "stepgraph/report/export.h"

namespace stepgraph {
namespace {

using Microseconds = std::function<double(int step)>;

Microseconds Always(double us) {
  return [=](int /*step*/) { return us; };
}
Microseconds Every(int period, double us, double otherwise = 0) {
  return [=](int step) { return step % period == 0 ? us : otherwise; };
}
Microseconds Ramp(double from, double to) {
  return [=](int step) { return from + (to - from) * step / 200; };
}

enum class Reads : std::uint8_t { kNever, kAtOnce, kOneLate, kByCuda, kByDrain };

// Steps count from 1. Times are those of the host before a step, unless they say otherwise.
struct Loop {
  int steps = 200;
  Microseconds device = Always(1000);
  int kernels = 1;
  Microseconds loader = Always(0);
  Reads reads = Reads::kNever;
  int read_every = 1;
  int own_kernels = 0;                   // Queued between steps.
  Microseconds other_cache = Always(0);  // A step of another cache, on the same stream.
  double callback = 0;
  double body = 0;        // The host's time in the body.
  double first_call = 0;  // And more in its first call.
  int shapes = 1;
  std::size_t input_floats = 0;
  Options options;
  cuda_sim::Options machine = {.call_us = 1, .work_us = 3};
};

struct Measured {
  Summary summary;
  double wall_us;
};

Measured Drive(const Loop& loop) {
  const Device device = FreshDevice(Backend::kCuda);
  cuda_sim::Configure(loop.machine);
  const Stream stream = device.NewStream();
  double first_call = loop.first_call;
  Options options = loop.options;
  options.print = [](std::string_view /*warning*/) {};
  Step step(
      stream,
      [&](StepContext& c) {
        cuda_sim::SleepHost(loop.body + std::exchange(first_call, 0));
        Repeat(loop.kernels, [&] { raw::Spin(cuda::Native(c.stream()), c.Scalar("us")); });
        c.Output<float>("loss");
      },
      options);
  if (loop.callback > 0) step.OnStep([&](auto&&...) { cuda_sim::SleepHost(loop.callback); });
  Step other(stream, [&](StepContext& c) { raw::Spin(cuda::Native(c.stream()), c.Scalar("us")); });
  const DeviceBuffer scratch(device, 1);
  const std::vector<float> x(loop.input_floats + 1);
  cuda_sim::SleepHost(1e5);  // Before the first call, so no part of the run.
  double begin = 0;
  Result previous;
  for (int i = 1; i <= loop.steps; ++i) {
    cuda_sim::SleepHost(loop.loader(i));
    if (loop.other_cache(i) > 0) other.Run({{"us", loop.other_cache(i)}});
    Repeat(loop.own_kernels, [&] { stream.Zero(scratch.data(), 1); });
    if (i == 1) begin = cuda_sim::HostMicroseconds();
    const double us = loop.device(i) / loop.kernels;
    const Result result = step.Run({{"us", us}, {"x", HostArray(x)}}, {{"shape", i % loop.shapes}});
    if (i == loop.steps) break;
    if (i % loop.read_every == 0) {
      if (loop.reads == Reads::kAtOnce) result.Wait();
      if (loop.reads == Reads::kOneLate && i > 1) previous.Wait();
      if (loop.reads == Reads::kByCuda) cudaStreamSynchronize(cuda::Native(stream));
      if (loop.reads == Reads::kByDrain) step.Drain();
    }
    previous = result;
  }
  cudaStreamSynchronize(cuda::Native(stream));
  const double wall_us = cuda_sim::HostMicroseconds() - begin;
  return {Summarize(step.Drain()), wall_us};
}

std::string TextOf(const Summary& summary) {
  std::ostringstream text;
  text << summary;
  return absl::StrJoin(absl::StrSplit(text.str(), absl::ByAnyChar(" \n"), absl::SkipEmpty()), " ");
}

struct Case {
  const char* name;
  Loop loop;
  Verdict verdict;
  std::vector<const char*> says;  // Regular expressions. It speaks of no other stall or drift.
};

void PrintTo(const Case& each, std::ostream* out) { *out << each.name; }

constexpr Verdict kDevice = Verdict::kDeviceBound;
constexpr Verdict kInput = Verdict::kInputBound;
constexpr Verdict kSync = Verdict::kSyncBound;
constexpr Verdict kDispatch = Verdict::kDispatchBound;
constexpr Verdict kOtherWork = Verdict::kOtherWorkBound;
const Options kEager = {.mode = Mode::kEager};
const cuda_sim::Options kSlowHost = {.call_us = 5, .work_us = 1};

const std::vector<Case> kCases = {
    // Steady.
    {"Busy", {}, kDevice, {"faster kernels"}},
    {"AHiddenLoader", {.loader = Always(800)}, kDevice, {"faster kernels"}},
    {"ASlowLoader", {.loader = Always(5000)}, kInput, {"80% of the time goes to waiting for your"}},
    {"ALoaderALittleSlower", {.loader = Always(1400)}, kInput, {"at most 1.4. times as fast"}},
    {"ASlowCallback", {.callback = 3000}, kInput, {"your code"}},
    {"LargeInputs",
     {.device = Always(100), .input_floats = 1 << 16, .machine = {.work_us = 20}},
     kInput,
     {"copying inputs", "fewer bytes"}},
    {"OwnCopiesAreNoInput",
     {.device = Always(50), .machine = {.call_us = 0.5, .work_us = 10}},
     kDevice,
     {"stepgraph's own events"}},
    {"AStepShorterThanTheFloor",
     {.steps = 400, .device = Always(2), .machine = {.call_us = 0.5, .work_us = 10}},
     kDispatch,
     {"too short"}},
    {"AStepShorterThanItsLaunch",
     {.steps = 400, .device = Always(2), .machine = kSlowHost},
     kDispatch,
     {"more work"}},
    {"EagerTinyKernels",
     {.steps = 30, .device = Always(100), .kernels = 100, .options = kEager, .machine = kSlowHost},
     kDispatch,
     {"A graph would"}},
    {"EagerLongKernels",
     {.steps = 30, .device = Always(5000), .kernels = 100, .options = kEager, .machine = kSlowHost},
     kDevice,
     {"faster kernels"}},
    {"ThousandsOfTinyKernels",
     {.steps = 20,
      .device = Always(1500),
      .kernels = 1000,
      .machine = {.call_us = 0.01, .work_us = 1}},
     kDevice,
     {"1000 tiny kernels"}},
    // The ledger does not own the device.
    {"TwoCachesInTurn", {.other_cache = Always(3000)}, kOtherWork, {"75% of the time"}},
    {"OwnKernelsBetweenSteps",
     {.steps = 40, .own_kernels = 50, .machine = {.work_us = 20}},
     kOtherWork,
     {"outside the step's body"}},
    {"AValidationNowAndThen",
     {.other_cache = Every(20, 50'000)},
     kOtherWork,
     {"Stalls.*every 20th step, 50.0 ms, in other work"}},
    // Set-up.
    {"ASlowCapture",
     {.body = 1e6},
     Verdict::kCaptureBound,
     {"The rest of the time is device-bound"}},
    {"ASlowFirstCall", {.first_call = 2e6}, Verdict::kWarmupBound, {"longer run"}},
    {"NoShapeRepeats", {.shapes = 1000}, Verdict::kWarmupBound, {"200 of 200", "Pad"}},
    {"NoShapeRepeatsBehindALoader",
     {.steps = 400, .loader = Always(4000), .shapes = 1000},
     kInput,
     {"The whole run", "75% of the time"}},
    {"SeveralShapesBehindALoader",
     {.loader = Always(4000), .shapes = 3},
     kInput,
     {"The whole run"}},
    // Stalling.
    {"ALoaderStallsEveryTenthStep",
     {.loader = Every(10, 50'000)},
     kInput,
     {"Stalls.*every 10th step, 50.0 ms, in your loop"}},
    {"ASaveEveryHundredth",
     {.steps = 450, .loader = Every(100, 500'000)},
     kInput,
     {"Stalls.*every 100th step, 500 ms, in your loop"}},
    {"OneLongStall", {.loader = Every(150, 1e6)}, kInput, {"Stalls.*at step 150, 1.00 s"}},
    {"IrregularStalls",
     {.loader = [](int i) { return i == 11 || i == 47 || i == 60 || i == 131 ? 8e4 : 0; }},
     kInput,
     {"Stalls.*no fixed interval, 80.0 ms"}},
    {"StallsThatTheQueueHides", {.loader = Every(10, 2000)}, kDevice, {}},
    {"AHeavyStepEverySoOften",
     {.device = Every(16, 40'000, 500)},
     kDevice,
     {"Stalls.*every 16th step, 40.0 ms, in the step itself"}},
    {"AShortRunBehindASteadyLoader", {.steps = 12, .loader = Always(30'000)}, kInput, {}},
    {"APauseAfterTheFirstStep",
     {.loader = [](int i) { return i == 2 ? 5e5 : 0; }},
     kInput,
     {"Stalls take 7.% of the time: at step 2, 500 ms, in your loop"}},
    {"AHeavyFirstReplay",
     {.device = [](int i) { return i == 2 ? 5e5 : 1000; }},
     kDevice,
     {"Stalls take 7.% of the time: at step 2, 500 ms, in the step itself"}},
    {"ThreeHeavyStepsInARow",
     {.device = [](int i) { return i >= 50 && i < 53 ? 2e5 : 1000; }},
     kDevice,
     {"Stalls take 7.% of the time: at step 50, 600 ms, in the step itself"}},
    {"EveryOtherStepIsHeavy",
     {.steps = 60, .device = Every(2, 3000, 1000)},
     kDevice,
     {"Stalls take (49|50)% of the time: every 2nd step, 3.0. ms"}},
    {"StallsAmongShapesThatNeverRepeat",
     {.loader = Every(3, 30'000), .shapes = 1000},
     kInput,
     {"Stalls.*every 3rd step"}},
    // Drifting.
    {"TheDeviceHeatsUp", {.device = Ramp(500, 5000)}, kDevice, {"got slower.*execute went from 1"}},
    {"TheDeviceSlowsAtOnce",
     {.device = [](int i) { return i < 70 ? 500 : 10'000; }},
     kDevice,
     {"got slower.*from 50. µs in the first quarter to 10.0 ms"}},
    {"TheLoaderSlowsDown", {.loader = Ramp(0, 8000)}, kInput, {"got slower.*time between them"}},
    {"ACacheFills", {.loader = Ramp(8000, 2000)}, kInput, {"got faster"}},
    {"ALongRunKeepsItsStart",
     {.steps = 600,
      .device = [](int i) { return i < 200 ? 300 : 600; },
      .options = {.recent_steps = 50}},
     kDevice,
     {"got slower"}},
    // Synchronizing.
    {"EachResultIsReadAtOnce",
     {.loader = Always(500), .reads = Reads::kAtOnce},
     kSync,
     {"at most 1.5. times as fast", "one step late"}},
    {"ResultsAreReadOneLate", {.loader = Always(500), .reads = Reads::kOneLate}, kDevice, {}},
    {"TheLoopSynchronizesByItself",
     {.steps = 500, .device = Always(30), .reads = Reads::kByCuda},
     kSync,
     {"synchronizes with each step"}},
    {"TheLoopDrains", {.loader = Always(500), .reads = Reads::kByDrain}, kSync, {}},
    {"OneStepInFlight",
     {.device = Always(100), .options = {.in_flight = 1}, .machine = kSlowHost},
     kSync,
     {"Raise in_flight"}},
    {"SynchronizingAfterLongSteps", {.reads = Reads::kByCuda}, kDevice, {}},
    // Two causes at once.
    {"ASlowLoaderAndAReadOfAShortStep",
     {.device = Always(200), .loader = Always(5000), .reads = Reads::kAtOnce},
     kInput,
     {"your code"}},
    {"ALoaderAndARead",
     {.loader = Always(3000), .reads = Reads::kAtOnce},
     kInput,
     {"50% of the time", "Another 25% goes to idling after the host had waited"}},
    {"ALoaderAndItsOwnSynchronize",
     {.loader = Always(1000), .reads = Reads::kByCuda},
     kInput,
     {"If that code also synchronizes with the device"}},
    {"StallsAndDrift",
     {.device = Ramp(500, 3000), .loader = Every(10, 50'000)},
     kInput,
     {"Stalls.*every 10th step", "got slower"}},
    {"ALoaderAndAnotherCache",
     {.loader = Always(8000), .other_cache = Always(2000)},
     kInput,
     {"Another 2.% goes to other work"}},
};

class KnownLoop : public Simulated, public ::testing::WithParamInterface<Case> {};

TEST_P(KnownLoop, GetsItsVerdict) {
  const Summary summary = Drive(GetParam().loop).summary;
  const std::string text = TextOf(summary);
  EXPECT_EQ(Name(summary.verdict), Name(GetParam().verdict)) << summary;
  for (const char* words : GetParam().says) EXPECT_THAT(text, ::testing::ContainsRegex(words));
  const std::string expected = absl::StrJoin(GetParam().says, " ");
  for (const char* words : {"Stalls", "got slower", "got faster"}) {
    EXPECT_EQ(absl::StrContains(text, words), absl::StrContains(expected, words)) << summary;
  }
}

INSTANTIATE_TEST_SUITE_P(All, KnownLoop, ::testing::ValuesIn(kCases),
                         [](const auto& info) { return info.param.name; });

using WallTime = Simulated;

double Sum(const nlohmann::json& shares) {
  double sum = 0;
  for (const double us : shares) {
    EXPECT_GE(us, 0);
    sum += us;
  }
  return sum;
}

TEST_F(WallTime, IsTheSumOfTheSharesOfAnyLoop) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    const auto up_to = [&](int most) { return static_cast<int>(random() % (most + 1)); };
    const auto sometimes = [&](int most) { return up_to(2) == 0 ? up_to(most) : 0; };
    const Loop loop{.steps = 10 + up_to(40),
                    .device = [&](int /*step*/) { return 5 + sometimes(3000); },
                    .kernels = 1 + up_to(4),
                    .loader = [&](int /*step*/) { return sometimes(5000); },
                    .reads = static_cast<Reads>(up_to(4)),
                    .read_every = 1 + sometimes(5),
                    .own_kernels = sometimes(20),
                    .other_cache = Every(1 + up_to(8), sometimes(4000)),
                    .callback = 1.0 * sometimes(500),
                    .body = 1.0 * sometimes(2000),
                    .shapes = 1 + sometimes(12),
                    .input_floats = static_cast<std::size_t>(sometimes(1 << 16)),
                    .options = {.mode = up_to(3) == 0 ? Mode::kEager : Mode::kGraph,
                                .in_flight = 1 + up_to(7),
                                .max_graphs = static_cast<std::size_t>(1 + up_to(8))},
                    .machine = {.seed = seed, .work_us = 3}};
    const auto [summary, wall_us] = Drive(loop);
    const auto report = nlohmann::json::parse(ToJson(summary));
    // The host's own stopwatch also ran while the last result was copied.
    EXPECT_NEAR(Sum(report["wall_us"]), wall_us, 30) << seed;
    EXPECT_NEAR(report["wall_s"].get<double>() * 1e6, Sum(report["wall_us"]), 1e-3) << seed;
    EXPECT_NEAR(summary.totals.us[Phase::kExecute] + summary.totals.us[Phase::kIdle],
                Sum(report["wall_us"]), 1e-3)
        << seed;
    double of_shapes = 0;
    for (const auto& shape : report["shapes"]) of_shapes += Sum(shape["wall_us"]);
    EXPECT_NEAR(of_shapes, Sum(report["wall_us"]), 1e-3) << seed;
  }
}

// Without a result to copy, the wait returns at the very end of the step.
TEST_F(WallTime, ACachesLoopThatSynchronizesIsToldSo) {
  const Array<> value(device, {0});
  GraphCache cache(stream);
  Repeat(100, [&] {
    cache.Run(1, [&] { Repeat(3, [&] { toy::Increment(stream, value.data()); }); });
    cudaStreamSynchronize(cuda::Native(stream));
  });
  EXPECT_EQ(Name(Summarize(cache.Drain()).verdict), "sync-bound");
}

// Uncorrected, the clocks would be 1.8 ms apart after each of these runs.
// PyTorch runs a module's backward pass on a thread of its own.
TEST_F(WallTime, CallsThatTakeTurnsBetweenThreadsAreNoOtherWork) {
  const Stream stream = FreshDevice(Backend::kCuda).NewStream();
  cuda_sim::Configure({.call_us = 50, .work_us = 3});
  Step step(stream, [&](StepContext& c) { raw::Spin(cuda::Native(c.stream()), c.Scalar("us")); });
  const auto run = [&] {
    cuda_sim::SleepHost(1000);
    step.Run({{"us", 10.0}});
  };
  Repeat(20, [&] {
    run();
    std::thread(run).join();
  });
  const Summary summary = Summarize(step.Drain());
  EXPECT_EQ(summary.verdict, Verdict::kInputBound) << summary;
  EXPECT_EQ(nlohmann::json::parse(ToJson(summary))["wall_us"]["other_work"], 0) << summary;
}

TEST_F(WallTime, TheQueueStaysTrueWithClocksThatDrift) {
  for (const double drift : {9e-5, -9e-5}) {
    const auto queue = [&](Loop loop) {
      loop.machine.clock_drift = drift;
      const Summary summary = Drive(loop).summary;
      EXPECT_LT(summary.totals.queue_uncertainty_us, 100) << drift;
      return summary.keys.front().stats.graph.us[Phase::kQueue].median();
    };
    EXPECT_NEAR(queue({.loader = Always(1e5)}), 0, 50) << drift;
    EXPECT_NEAR(queue({.device = Always(1e5)}), 3e5, 100) << drift;  // Three steps lie ahead.
    EXPECT_NEAR(queue({.reads = Reads::kAtOnce, .other_cache = Always(1e5)}), 1e5, 100) << drift;
  }
}

}  // namespace
}  // namespace stepgraph

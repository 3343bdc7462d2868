#include <absl/strings/str_split.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <list>

#include "stepgraph/internal/cli/commands.h"
#include "stepgraph/internal/cli/console.h"
#include "stepgraph/internal/cli/interrupt.h"
#include "stepgraph/internal/cli/output_files.h"
#include "stepgraph/internal/cli/parse.h"
#include "stepgraph/internal/profiling.h"
#include "sweep_point.h"
#include "training/devices.h"

namespace stepgraph::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kMaxPoints = 256;
constexpr int kFewestRounds = 3;
constexpr int kMostRounds = 200;

Sweep ParseVary(const std::string& text) {
  const std::size_t equals = text.find('=');
  Require(equals != std::string::npos && equals > 0,
          "--vary takes NAME=VALUE,VALUE,..., as in batch=1,8,64, not \"%s\"", text);
  Sweep sweep{.parameter = text.substr(0, equals)};
  const std::vector<std::string> parts = absl::StrSplit(text.substr(equals + 1), ',');
  Require(parts.size() <= kMaxPoints, "--vary may have at most %d values", kMaxPoints);
  for (const std::string& part : parts) {
    const double value =
        sweep.parameter == "batch"
            ? static_cast<double>(ParseInteger("a batch in --vary", part, 1, kMaxSize))
            : ParseReal("a value in --vary", part, 0, 1e15);
    if (std::ranges::count(sweep.points, value, &SweepPoint::value) == 0) {
      sweep.points.push_back({value});
    }
  }
  std::ranges::sort(sweep.points, {}, &SweepPoint::value);
  return sweep;
}

Flags FlagsAt(Flags flags, const std::string& parameter, double value) {
  if (parameter == "batch") {
    flags.batch = static_cast<std::int64_t>(value);
  } else {
    flags.settings.push_back(absl::StrFormat("%s=%.15g", parameter, value));
  }
  return flags;
}

// If `action` runs out of memory, the point drops its measurements and keeps the reason.
void CatchOutOfMemory(SweepPoint& point, FunctionRef<void()> action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kOutOfMemory) throw;
    point = {point.value, error.what()};
  } catch (const std::bad_alloc&) {
    point = {point.value, "out of memory on the host"};
  }
}

// Keeps all the points in memory and measures a round of each in turn, so that a slow spell of the
// machine affects all alike. If any could be measured, `run` gets the settings of the first.
void MeasureTogether(const Flags& flags, const std::string& parameter,
                     const std::vector<SweepPoint*>& points, double budget_s, RunInfo& run) {
  std::list<PointRunner> runners;
  for (SweepPoint* point : points) {
    if (Interrupt::requested()) point->error = "the sweep was interrupted";
    if (!point->error.empty()) continue;
    ShowStatus(absl::StrFormat("setting up %s %g", parameter, point->value));
    CatchOutOfMemory(
        *point, [&] { runners.emplace_back(FlagsAt(flags, parameter, point->value), *point); });
  }
  const auto deadline = Clock::now() + std::chrono::duration<double>(budget_s);
  for (int round = 1; round <= kMostRounds && !runners.empty(); ++round) {
    ShowStatus(absl::StrFormat("round %d", round));
    for (PointRunner& runner : runners) CatchOutOfMemory(runner.point(), [&] { runner.Round(); });
    runners.remove_if([](const PointRunner& runner) { return !runner.point().error.empty(); });
    const bool settled = std::ranges::all_of(runners, &PointRunner::settled);
    const bool out_of_time = round >= kFewestRounds && Clock::now() >= deadline;
    if (settled || out_of_time || Interrupt::requested()) break;
  }
  for (PointRunner& runner : runners) runner.Finish();
  ShowStatus("");
  if (!runners.empty()) run = runners.front().trainer().Info();
}

// The microseconds that two events measure with no work between them.
double TimerOverhead(Device device) {
  Event start(device, Event::Kind::kTiming);
  Event end(device, Event::Kind::kTiming);
  Distribution times;
  for (int i = 0; i < 15; ++i) {
    device.stream().Record(start);
    device.stream().Record(end);
    end.Synchronize();
    times.Add(end.MicrosecondsSince(start));
  }
  return times.median();
}

}  // namespace

Exit RunSweep(const Flags& flags) {
  Require(flags.mode == "graph" && flags.accumulate == 1,
          "a sweep times whole steps in both modes, so it takes neither --mode nor --accumulate");
  RequireWritableOutputs(flags);
  Sweep sweep = ParseVary(flags.vary);
  const Device device = OpenDevice(flags.device);
  sweep.device = device.info();
  RunInfo run{.name = flags.workload};
  const Clock::time_point begin = Clock::now();
  const Interrupt interrupt;
  std::vector<SweepPoint*> points;
  points.reserve(sweep.points.size());
  for (SweepPoint& point : sweep.points) points.push_back(&point);
  MeasureTogether(flags, sweep.parameter, points, flags.budget_s, run);
  // A point may have lacked only the memory that the others held.
  for (SweepPoint* point : points) {
    if (point->error.empty() || points.size() == 1) continue;
    point->error.clear();
    const double share_s = flags.budget_s / static_cast<double>(points.size());
    MeasureTogether(flags, sweep.parameter, {point}, share_s, run);
    if (point->error.empty()) {
      sweep.notes.push_back(absl::StrFormat("For want of memory, %s %g was measured alone.",
                                            sweep.parameter, point->value));
    }
  }
  run.settings.erase(sweep.parameter == "batch" ? "batch" : "set." + sweep.parameter);
  run.wall_s = std::chrono::duration<double>(Clock::now() - begin).count();
  sweep.notes.push_back(
      stepgraph::internal::UnderProfiler()
          ? "A profiler is attached, so there are no gated times, and the rest are no benchmark."
          : absl::StrFormat("A step includes its copies. Gated times are the device's without "
                            "launch gaps, with its cache %s. Timing nothing reads %s.",
                            flags.cold_cache ? "flushed" : "warm",
                            DurationText(TimerOverhead(device))));
  const auto ungated = [](const SweepPoint& point) {
    return point.rounds.contains("gated_execute") && !point.rounds.contains("gated_eager_execute");
  };
  if (std::ranges::any_of(sweep.points, ungated)) {
    sweep.notes.emplace_back(
        "An eager step has no gated time where it has more launches than the device's queue "
        "holds.");
  }
  const SavedReport report{"the sweep", ToJson(sweep, run)};
  std::cout << SweepText(report);
  WriteReports(flags, report);
  if (Interrupt::requested()) return Exit::kInterrupted;
  const auto measured = [](const SweepPoint& point) { return point.error.empty(); };
  return std::ranges::any_of(sweep.points, measured) ? Exit::kSuccess : Exit::kFailure;
}

}  // namespace stepgraph::cli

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

// Measures points that are all in memory together, a round of each in turn, so that a slow spell of
// the machine falls on all alike.
class Group {
 public:
  Group(const Flags& flags, const std::string& parameter, const std::vector<SweepPoint*>& points) {
    for (SweepPoint* point : points) {
      if (Interrupt::requested()) point->error = "the sweep was interrupted";
      if (!point->error.empty()) continue;
      ShowStatus(absl::StrFormat("setting up %s %g", parameter, point->value));
      Attempt(*point, [&] {
        members_.push_back({point, std::make_unique<PointRunner>(
                                       FlagsAt(flags, parameter, point->value), *point)});
      });
    }
  }

  void Run(double budget_s) {
    const Clock::time_point deadline = Clock::now() + std::chrono::duration_cast<Clock::duration>(
                                                          std::chrono::duration<double>(budget_s));
    for (int round = 1; round <= kMostRounds && !members_.empty(); ++round) {
      ShowStatus(absl::StrFormat("round %d", round));
      for (Member& member : members_) Attempt(*member.point, [&] { member.runner->Round(); });
      members_.remove_if([](const Member& member) { return !member.point->error.empty(); });
      const bool settled = std::ranges::all_of(
          members_, [](const Member& member) { return member.runner->settled(); });
      if (settled || Interrupt::requested() ||
          (round >= kFewestRounds && Clock::now() >= deadline)) {
        break;
      }
    }
    for (Member& member : members_) member.runner->Finish();
    ShowStatus("");
  }

  const Trainer* any_trainer() const {
    return members_.empty() ? nullptr : &members_.front().runner->trainer();
  }

 private:
  struct Member {
    SweepPoint* point;
    std::unique_ptr<PointRunner> runner;
  };

  static void Attempt(SweepPoint& point, FunctionRef<void()> action) {
    try {
      action();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kOutOfMemory) throw;
      point = {point.value, error.what()};
    } catch (const std::bad_alloc&) {
      point = {point.value, "out of memory on the host"};
    }
  }

  std::list<Member> members_;
};

// What two events with nothing between them read.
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
  RequireDestinations(flags);
  Sweep sweep = ParseVary(flags.vary);
  const Device device = OpenDevice(flags.device);
  sweep.device = device.info();
  RunInfo run{.name = flags.workload};
  const Clock::time_point begin = Clock::now();
  const Interrupt interrupt;
  const auto measure = [&](const std::vector<SweepPoint*>& points, double budget_s) {
    Group group(flags, sweep.parameter, points);
    group.Run(budget_s);
    if (const Trainer* trainer = group.any_trainer()) run = trainer->Info();
  };
  std::vector<SweepPoint*> points;
  points.reserve(sweep.points.size());
  for (SweepPoint& point : sweep.points) points.push_back(&point);
  measure(points, flags.budget_s);
  // A point may have lacked only the memory that the others held.
  for (SweepPoint* point : points) {
    if (point->error.empty() || points.size() == 1) continue;
    point->error.clear();
    measure({point}, flags.budget_s / static_cast<double>(points.size()));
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
                            "launch gaps, with its cache %s. "
                            "Timing nothing reads %s.",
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
  return std::ranges::any_of(sweep.points,
                             [](const SweepPoint& point) { return point.error.empty(); })
             ? Exit::kSuccess
             : Exit::kFailure;
}

}  // namespace stepgraph::cli

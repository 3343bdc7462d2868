#include "stepgraph/internal/verdict.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

#include "causes.h"
#include "stepgraph/internal/ledger_writer.h"
#include "stepgraph/internal/text.h"

namespace stepgraph {
namespace internal {
namespace {

constexpr std::uint64_t kFewestSteps = 8;
constexpr std::uint64_t kFewestForBreakEven = 3;
// Of the time without set-up. The device is the limit if it loses less than the first in all, or
// less than the second to any cause that the user could remove.
constexpr double kNegligibleLoss = 0.1;
constexpr double kNegligibleCause = 0.05;
// A kernel this short takes about as long as a GPU needs to start one.
constexpr double kTinyKernelUs = 3;
constexpr std::size_t kManyKernels = 100;

// A key, or all keys together.
struct Subject {
  Shares wall;
  std::uint64_t warmups = 0;
  std::uint64_t warm_steps = 0;
  const KeyStats* busiest = nullptr;  // The key that has the most time, and so shapes the advice.
};

bool MostlyEager(const KeyStats& stats) { return stats.eager.steps > stats.graph.steps; }

Verdict VerdictFor(Cause cause) {
  constexpr std::array<Verdict, kCauses> kVerdicts = {
      Verdict::kDeviceBound,    Verdict::kWarmupBound,   Verdict::kCaptureBound,
      Verdict::kDispatchBound,  Verdict::kDispatchBound, Verdict::kInputBound,
      Verdict::kInputBound,     Verdict::kInputBound,    Verdict::kSyncBound,
      Verdict::kOtherWorkBound, Verdict::kDispatchBound};
  return kVerdicts.at(static_cast<std::size_t>(cause));
}

Shares WithoutSetup(Shares wall) {
  wall[Cause::kWarmup] = wall[Cause::kCapture] = 0;
  return wall;
}

Cause LimitOfWarmSteps(const Shares& wall) {
  Shares lost = WithoutSetup(wall);
  const double total = lost.total();
  const double running = std::exchange(lost[Cause::kRunning], 0);
  // The floor is nobody's fault, unless steps are so short that it matters more than they do.
  if (running >= total / 2) lost[Cause::kFloor] = 0;
  const std::vector<Cause> causes = ByShare(lost);
  const bool negligible = causes.empty() || running > (1 - kNegligibleLoss) * total ||
                          lost[causes.front()] < kNegligibleCause * total;
  return negligible ? Cause::kRunning : causes.front();
}

Cause Limit(const Shares& wall) {
  if (wall[Cause::kWarmup] + wall[Cause::kCapture] <= wall.total() / 2) {
    return LimitOfWarmSteps(wall);
  }
  return wall[Cause::kWarmup] > wall[Cause::kCapture] ? Cause::kWarmup : Cause::kCapture;
}

std::string RemedyForRunning(const KeyStats& stats, bool host_timed) {
  if (host_timed) return "Only less work in the step would gain much";
  const double each_us =
      stats.graph.us[Phase::kExecute].median() / static_cast<double>(stats.nodes);
  if (MostlyEager(stats) || stats.nodes < kManyKernels || !(each_us < kTinyKernelUs)) {
    return "Only faster kernels would gain much";
  }
  return absl::StrFormat(
      "A step is %d tiny kernels of %s each, which is little more than it takes to start one. Fuse "
      "them, or use a larger batch",
      stats.nodes, DurationText(each_us));
}

std::string RemedyForWarmup(const Subject& subject, bool host_timed) {
  if (subject.warmups < kFewestSteps || subject.warmups <= subject.warm_steps) {
    return "That matters less in a longer run";
  }
  return absl::StrFormat(
      "Most steps, %d of %d, were of that kind. %s", subject.warmups,
      subject.warmups + subject.warm_steps,
      host_timed ? "If your framework compiled for them, pad to a few shapes and keep static "
                   "arguments the same; if not, this is the steps' own work"
                 : "Pad the inputs to a few shapes, so that steps repeat");
}

const char* RemedyForLaunching(const KeyStats& stats, bool host_timed) {
  if (host_timed) {
    return "Either the host's own work is the limit, and a larger batch would help, or the "
           "function computes or waits for its results before it returns";
  }
  return MostlyEager(stats) && stats.choice.empty()
             ? "A graph would spare the launches, unless it is the step's own code "
               "that waits for the device"
             : "Give each step more work, with a larger batch or several updates";
}

std::string Remedy(Cause cause, const Subject& subject, const Summary& run) {
  const bool host_timed = run.details.host_timed;
  switch (cause) {
    case Cause::kRunning:
      return RemedyForRunning(*subject.busiest, host_timed);
    case Cause::kWarmup:
      return RemedyForWarmup(subject, host_timed);
    case Cause::kCapture:
      return "Run longer, use fewer shapes, or run eagerly";
    case Cause::kLaunching:
      return RemedyForLaunching(*subject.busiest, host_timed);
    case Cause::kFloor:
      return "Steps are too short to hide that. Give each more work";
    case Cause::kStaging:
    case Cause::kCopies:
      return "Send fewer bytes, or keep the data on the device";
    case Cause::kYourCode:
      return "Speed up what runs there, such as a loader, logging or a save, or move it to another "
             "thread";
    case Cause::kWaiting:
      if (subject.busiest->details.waits_for_host_memory) {
        return "The cache waits for each step, as it uses the host's memory. Move those copies out "
               "of the body";
      }
      return run.in_flight == 1 && run.totals.first_wait_step > 0
                 ? "Only one step may be in flight. Raise in_flight"
                 : "The loop synchronizes with each step before it queues the next. Read results "
                   "one step late, or less often";
    case Cause::kOtherWork:
      return host_timed ? "Their own reports say more"
                        : "That is another cache's steps, or kernels and copies that are queued "
                          "outside the step's body, as staged inputs and scalars are";
    case Cause::kUpdating:
      return "A true replay would spare that";
  }
  return "";
}

std::string MostGain(double us, double wall_us) {
  constexpr double kBeyondBelief = 20;
  const double speedup = wall_us / (wall_us - us);
  return speedup > 0 && speedup < kBeyondBelief
             ? absl::StrFormat("Without it, this would be at most %.*f times as fast. ",
                               speedup < 2 ? 2 : 1, speedup)
             : "";
}

// What else a reader would act on: the next cause, and a wait that could not be seen.
std::string Besides(Cause limit, const Subject& subject, bool host_timed) {
  const Shares& wall = subject.wall;
  std::string text;
  if (limit == Cause::kWarmup || limit == Cause::kCapture) {
    if (subject.warm_steps < kFewestSteps) return "";
    return absl::StrFormat(". The rest of the time is %s",
                           Name(VerdictFor(LimitOfWarmSteps(wall))));
  }
  if (limit == Cause::kYourCode && wall.perhaps_waiting_us >= kNegligibleLoss * wall.total()) {
    text = absl::StrFormat(
        ". If that code also synchronizes with the device, not doing so would save up to %s",
        DurationText(wall.perhaps_waiting_us));
  }
  for (const Cause cause : ByShare(wall)) {
    if (cause == limit || cause == Cause::kRunning) continue;
    if (wall[cause] < kNegligibleLoss * wall.total()) break;
    return text + absl::StrFormat(". Another %s goes to %s", Percent(wall[cause], wall.total()),
                                  WordsFor(cause, host_timed));
  }
  return text;
}

std::pair<Verdict, std::string> FindLimit(const Subject& subject, const Summary& run) {
  if (subject.warm_steps < kFewestSteps && subject.warmups < kFewestSteps) {
    return {Verdict::kUnknown,
            absl::StrFormat("it takes %d steps after the warm-up to tell", kFewestSteps)};
  }
  const double wall_us = subject.wall.total();
  if (wall_us == 0) return {Verdict::kUnknown, "the device was not timed"};
  const bool host_timed = run.details.host_timed;
  const Cause limit = Limit(subject.wall);
  const double us = subject.wall[limit];
  return {VerdictFor(limit),
          absl::StrFormat("%s of the time goes to %s. %s%s%s", Percent(us, wall_us),
                          WordsFor(limit, host_timed),
                          limit == Cause::kRunning ? "" : MostGain(us, wall_us),
                          Remedy(limit, subject, run), Besides(limit, subject, host_timed))};
}

void Include(Subject& subject, const KeyStats& stats) {
  subject.wall += stats.details.wall;
  subject.warmups += stats.eager_steps - stats.eager.steps;
  subject.warm_steps += stats.graph.steps + stats.eager.steps;
  if (subject.busiest == nullptr ||
      stats.details.wall.total() > subject.busiest->details.wall.total()) {
    subject.busiest = &stats;
  }
}

std::optional<double> BreakEvenOf(const KeyStats& stats) {
  if (stats.captures == 0 || stats.graph.us[Phase::kExecute].count() < kFewestForBreakEven ||
      stats.eager.us[Phase::kExecute].count() < kFewestForBreakEven) {
    return std::nullopt;
  }
  const Race race = stats.details.race.value_or(RaceOf(stats));
  return BreakEven((stats.setup_us[Phase::kCapture] + stats.setup_us[Phase::kAudit]) /
                       static_cast<double>(stats.captures),
                   race.eager_us - race.graph_us);
}

}  // namespace

double BreakEven(double cost_us, double saved_us) {
  return saved_us > 0 ? std::ceil(cost_us / saved_us) : std::numeric_limits<double>::infinity();
}

KeySummary Judge(const KeyStats& stats, const Summary& run) {
  KeySummary key{.stats = stats, .break_even = BreakEvenOf(stats)};
  Subject subject;
  Include(subject, stats);
  std::tie(key.verdict, key.advice) = FindLimit(subject, run);
  return key;
}

void JudgeRun(Summary& run) {
  Subject subject;
  for (const KeySummary& key : run.keys) Include(subject, key.stats);
  std::tie(run.verdict, run.advice) = FindLimit(subject, run);
}

}  // namespace internal

std::string_view Name(Verdict verdict) {
  constexpr std::array kNames = {"unknown",      "device-bound",    "dispatch-bound",
                                 "input-bound",  "sync-bound",      "capture-bound",
                                 "warmup-bound", "other-work-bound"};
  return kNames.at(static_cast<std::size_t>(verdict));
}

}  // namespace stepgraph

#include "stepgraph/internal/verdict.h"

#include <absl/strings/str_format.h>

#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "stepgraph/internal/text.h"

namespace stepgraph {
namespace {

constexpr std::uint64_t kFewestSteps = 8;
constexpr std::uint64_t kFewestForBreakEven = 3;
// A device that is idle for less than this share of the time is the limit, whatever else is slow.
constexpr double kNegligibleIdle = 0.1;

// From one step's end to the next one's.
double Period(const Timings& timings) {
  return timings.us[Phase::kExecute].median() + timings.us[Phase::kIdle].median();
}

std::optional<double> BreakEven(const KeyStats& stats) {
  if (stats.captures == 0 || stats.graph.us[Phase::kIdle].count() < kFewestForBreakEven ||
      stats.eager.us[Phase::kIdle].count() < kFewestForBreakEven) {
    return std::nullopt;
  }
  const double saved = Period(stats.eager) - Period(stats.graph);
  const double cost = (stats.setup_us[Phase::kCapture] + stats.setup_us[Phase::kAudit]) /
                      static_cast<double>(stats.captures);
  return saved > 0 ? std::ceil(cost / saved) : std::numeric_limits<double>::infinity();
}

std::pair<Verdict, std::string> FindBottleneck(const KeyStats& stats, const Timings& timings) {
  if (timings.steps < kFewestSteps) {
    return {Verdict::kUnknown,
            absl::StrFormat("it takes %d steps after the warm-up to tell", kFewestSteps)};
  }
  if (timings.us[Phase::kExecute].count() == 0) {
    return {Verdict::kUnknown, "the device was not timed"};
  }

  const auto median = [&](Phase phase) { return timings.us[phase].median(); };
  const double setup = stats.setup_us[Phase::kCapture] + stats.setup_us[Phase::kAudit];
  const auto steps = static_cast<double>(stats.graph.steps + stats.eager.steps);
  const double period = std::isnan(Period(timings)) ? median(Phase::kExecute) : Period(timings);
  if (setup > period * steps) {
    return {Verdict::kCaptureBound,
            absl::StrFormat("recording took %s, more than all of its steps. Run longer, use fewer "
                            "shapes, or run eagerly",
                            internal::DurationText(setup))};
  }
  const bool eager = &timings == &stats.eager;
  const bool starved = 2 * timings.starved > timings.steps;
  const double idle_share = period > 0 ? median(Phase::kIdle) / period : 0;
  // A starved step's `execute` includes the time that its launches took.
  const bool launches_dominate = median(Phase::kDispatch) > median(Phase::kExecute) / 2;
  if (!starved && idle_share > 0.5) {
    return {Verdict::kInputBound,
            "the device spends most of its time on copies between steps. Send less, or keep the "
            "data on the device"};
  }
  if (!starved || (idle_share < kNegligibleIdle && !launches_dominate)) {
    return {Verdict::kDeviceBound, "the device is kept busy, so only faster kernels will help"};
  }
  if (median(Phase::kSync) > 0) {
    return {Verdict::kSyncBound,
            "the loop waits for each step before it queues the next. Read results one step late"};
  }
  if (median(Phase::kWait) > 0) {
    return {Verdict::kSyncBound,
            "too few steps may be in flight to keep the device busy. Raise in_flight"};
  }
  if (median(Phase::kFeed) + median(Phase::kLoop) >
      median(Phase::kDispatch) + median(Phase::kOther)) {
    return {Verdict::kInputBound,
            "the device waits while the host prepares the next step. Speed up the loader, or move "
            "it to another thread"};
  }
  return {Verdict::kDispatchBound,
          eager ? "the device waits for the host to launch kernels. Replay a graph"
                : "a step takes less time than its launch. Use a larger batch, or put several "
                  "steps in one graph"};
}

}  // namespace

std::string_view Name(Verdict verdict) {
  constexpr std::array kNames = {"unknown",     "device-bound", "dispatch-bound",
                                 "input-bound", "sync-bound",   "capture-bound"};
  return kNames.at(static_cast<std::size_t>(verdict));
}

KeySummary internal::Judge(const KeyStats& stats) {
  KeySummary key{.stats = stats, .break_even = BreakEven(stats)};
  std::tie(key.verdict, key.advice) = FindBottleneck(key.stats, key.usual());
  return key;
}

void internal::JudgeFromHost(KeySummary& key) {
  if (key.verdict == Verdict::kUnknown) return;
  const auto median = [&](Phase phase) { return key.usual().us[phase].median(); };
  if (median(Phase::kLoop) > median(Phase::kExecute)) {
    key.verdict = Verdict::kInputBound;
    key.advice =
        "your code between steps takes longer than the step. Speed up the loader, or move it to "
        "another thread";
  } else if (median(Phase::kSync) > 0 && median(Phase::kDispatch) > median(Phase::kSync)) {
    key.verdict = Verdict::kDispatchBound;
    key.advice =
        "most of the time passes before the call returns, so the host's work is the limit, or the "
        "call is not asynchronous";
  } else {
    key.verdict = Verdict::kDeviceBound;
    key.advice = "the step's own work takes most of the time";
  }
}

}  // namespace stepgraph

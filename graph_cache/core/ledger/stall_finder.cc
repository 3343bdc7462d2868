#include "stepgraph/internal/stall_finder.h"

#include <algorithm>
#include <utility>

namespace stepgraph::internal {
namespace {

constexpr double kStallRatio = 1.5;
constexpr double kStallUs = 100;
constexpr std::uint64_t kMostStepsInStall = 8;

bool Stalled(double step_us, double usual_us) {
  return step_us > kStallRatio * usual_us + kStallUs;
}

}  // namespace

void StallFinder::Add(const StepRecord& record, const Shares& shares, double between_us,
                      Timings& timings, RunDetails& run) {
  const bool warm = record.mode != StepMode::kWarmup;
  const double execute_us = record.us[Phase::kExecute];
  const double step_us = execute_us + between_us;
  // How much longer than usual each part was. No gap comes before the run's first step.
  const double in_step_us = warm ? execute_us - timings.details.usual_execute.Add(execute_us) : 0;
  const double in_gap_us = ++steps_ > 1 ? between_us - usual_between_.Add(between_us) : 0;

  // A series' first value has nothing to be held against until its second comes.
  if (warm && timings.steps == 1) timings.details.first_warm_step = record.step;
  if (warm && timings.steps == 2 && Stalled(step_us - in_step_us, step_us)) {
    Note(run, Cause::kRunning, {timings.details.first_warm_step, execute_us - in_step_us},
         -in_step_us);
  }
  if (steps_ == 2) first_gap_ = GapBefore(record, shares);
  if (steps_ == 3 && Stalled(step_us - in_gap_us, step_us)) {
    Note(run, first_gap_.cause, first_gap_.stall, -in_gap_us);
  }

  const double usual_us = step_us - in_step_us - in_gap_us;
  if (!Stalled(step_us, usual_us)) {
    const bool brief = spell_.steps > 0 && spell_.steps < kMostStepsInStall;
    if (brief && !Stalled(step_us, old_pace_us_)) AddSpellToItsStall(run);
    spell_ = {};
    return;
  }
  if (in_gap_us > in_step_us) {
    const Gap gap = GapBefore(record, shares);
    Note(run, gap.cause, gap.stall, in_gap_us);
  } else {
    Note(run, Cause::kRunning, {record.step, execute_us}, in_step_us);
  }
  if (spell_.steps == 0) old_pace_us_ = usual_us;
}

StallFinder::Gap StallFinder::GapBefore(const StepRecord& record, const Shares& shares) {
  const Cause cause =
      std::ranges::max({Cause::kYourCode, Cause::kStaging, Cause::kCopies, Cause::kWaiting,
                        Cause::kLaunching, Cause::kOtherWork, Cause::kUpdating},
                       {}, [&](Cause each) { return shares[each]; });
  const double loop_us = cause == Cause::kYourCode ? record.us[Phase::kLoop] : 0;
  return {cause, {record.step, std::max(loop_us, shares[cause])}};
}

void StallFinder::Note(RunDetails& run, Cause cause, Stalls::Stall stall, double lost_us) {
  const auto index = static_cast<std::size_t>(cause);
  const std::uint64_t last = std::exchange(last_slow_step_[index], stall.step);
  if (last > 0 && last + 1 == stall.step) {
    spell_ = {cause, spell_.steps + 1, spell_.us + stall.us, spell_.lost_us + lost_us};
    return;
  }
  spell_ = {};
  Stalls& stalls = run.stalls[index];
  stalls.lost_us += lost_us;
  stalls.latest[stalls.count++ % stalls.latest.size()] = stall;
}

void StallFinder::AddSpellToItsStall(RunDetails& run) const {
  Stalls& stalls = run.stalls[static_cast<std::size_t>(spell_.cause)];
  stalls.lost_us += spell_.lost_us;
  stalls.latest[(stalls.count - 1) % stalls.latest.size()].us += spell_.us;
}

}  // namespace stepgraph::internal

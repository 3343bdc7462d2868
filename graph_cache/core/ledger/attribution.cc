#include "stepgraph/internal/attribution.h"

#include <algorithm>
#include <cmath>

namespace stepgraph::internal {
namespace {

// No copy is slower than 1 GB/s, so time beyond that belongs to something else.
constexpr double kSlowestCopyBytesPerUs = 1e3;
// The host paces an eager step if the device lags behind it by less than this part of the launches.
constexpr double kLagWhenPaced = 0.25;

// Hands out a stretch of time, to each cause as much as it claims, while any is left.
class Stretch {
 public:
  Stretch(Shares& shares, double us) : shares_(shares), left_us_(us) {}

  void Give(Cause cause, double us) {
    const double given = std::max(0.0, std::min(us, left_us_));
    shares_[cause] += given;
    left_us_ -= given;
  }
  double left_us() const { return left_us_; }

 private:
  Shares& shares_;
  double left_us_;
};

// Work that follows a wait could have overlapped with the device's, for as long as the wait lasted.
void BlameTheWait(Shares& shares, double waited_us) {
  for (const Cause cause : {Cause::kLaunching, Cause::kStaging, Cause::kYourCode}) {
    const double hidden = std::min(shares[cause], waited_us);
    shares[cause] -= hidden;
    shares[Cause::kWaiting] += hidden;
    waited_us -= hidden;
  }
}

// Goes back in time from the launch, through what the host did, to the end of the step before.
void AttributeHostsTurn(Shares& shares, double idle_us, const StepRecord& record,
                        const Surroundings& around, const RunDetails& run) {
  const ByPhase<double>& us = record.us;
  const double call_us = record.launch_us - record.begin_us;
  const double rest_us = call_us - us[Phase::kFeed] - us[Phase::kWait] - us[Phase::kUpdate];
  const double setup_us = std::min(us[Phase::kCapture] + us[Phase::kAudit], rest_us);
  Stretch idle(shares, idle_us);
  idle.Give(Cause::kUpdating, us[Phase::kUpdate]);
  idle.Give(run.host_timed ? Cause::kFloor : Cause::kLaunching,
            rest_us - setup_us - around.callback_us);
  idle.Give(Cause::kCapture, setup_us);
  idle.Give(Cause::kStaging, us[Phase::kFeed]);
  idle.Give(Cause::kYourCode, around.callback_us);
  idle.Give(Cause::kWaiting, us[Phase::kWait]);

  // The order of what happened between the calls is unknown, so each part gets its proportion.
  const double late_us = idle.left_us();
  const double own_us = std::max(0.0, us[Phase::kLoop] - around.other_caches_us);
  const double between_us = us[Phase::kLoop] + around.setup_us;
  const double exposed = between_us > late_us ? late_us / between_us : 1;
  idle.Give(Cause::kYourCode, exposed * own_us);
  idle.Give(Cause::kOtherWork, exposed * around.other_caches_us);
  idle.Give(Cause::kCapture, exposed * around.setup_us);
  idle.Give(Cause::kWaiting, around.blocked_us);
  idle.Give(run.host_timed ? Cause::kFloor : Cause::kLaunching, idle.left_us());
  if (run.host_timed) return;

  // Code that comes back just as the device finishes has waited for it, though not through us.
  // It may seem to come back early by half a round trip, which is how well the clocks agree.
  const double overlap_us = (1 - exposed) * own_us;
  const double back_us = idle_us - call_us;
  const bool synchronized =
      back_us >= -run.floor_us / 4 && std::abs(back_us) <= std::min(run.floor_us, overlap_us);
  BlameTheWait(shares, around.blocked_us + us[Phase::kWait] + (synchronized ? overlap_us : 0));
  if (!synchronized) shares.perhaps_waiting_us = std::min(shares[Cause::kYourCode], overlap_us);
}

void AttributeQueue(Shares& shares, double queue_us, const Surroundings& around,
                    const KeyStats& key, const RunDetails& run) {
  Stretch queue(shares, queue_us);
  queue.Give(Cause::kFloor, run.floor_us);
  if (around.other_caches_us == 0) {
    queue.Give(Cause::kCopies,
               static_cast<double>(key.details.inputs.bytes) / kSlowestCopyBytesPerUs +
                   static_cast<double>(key.details.inputs.arrays) * run.floor_us / 2);
  }
  queue.Give(Cause::kOtherWork, queue.left_us());
}

void AttributeExecution(Shares& shares, const StepRecord& record, const Surroundings& around,
                        const RunDetails& run) {
  const double queue_us = record.us[Phase::kQueue];
  const double execute_us = record.us[Phase::kExecute];
  Stretch execution(shares, execute_us);
  const double overlap_us = std::clamp(around.launching_us - queue_us, 0.0, execute_us);
  if (record.mode == StepMode::kWarmup) {
    execution.Give(Cause::kWarmup, execute_us);
  } else if (record.mode != StepMode::kEager) {
    execution.Give(Cause::kLaunching, std::min(overlap_us, run.floor_us));  // A graph has no gaps.
  } else if (queue_us + execute_us - overlap_us < kLagWhenPaced * around.launching_us) {
    execution.Give(Cause::kLaunching, overlap_us);
  }
  execution.Give(Cause::kRunning, execution.left_us());
}

}  // namespace

Shares Attribute(const StepRecord& record, const Surroundings& around, const KeyStats& key,
                 const RunDetails& run) {
  Shares shares;
  const double idle_us = record.us[Phase::kIdle];
  // A step that was not starved was launched before its predecessor ended, whatever the clocks say.
  const bool waited_for_host = record.starved || run.host_timed;
  const double queue_us = waited_for_host ? std::min(idle_us, record.us[Phase::kQueue]) : idle_us;
  if (queue_us < idle_us) AttributeHostsTurn(shares, idle_us - queue_us, record, around, run);
  AttributeQueue(shares, queue_us, around, key, run);
  AttributeExecution(shares, record, around, run);
  return shares;
}

}  // namespace stepgraph::internal

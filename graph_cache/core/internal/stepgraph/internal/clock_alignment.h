#pragma once

#include <algorithm>

#include "stepgraph/graph_cache/ledger.h"

namespace stepgraph::internal {

// Places the device's intervals on the host's clock, to estimate how long each step was queued.
class ClockAlignment {
 public:
  // Says that the event from which the next step's idle time counts fired within `width_us` of the
  // host's time `before_us`.
  void Align(double before_us, double width_us) {
    alignment_error_us_ = width_us / 2;
    aligned_at_us_ = last_end_us_ = before_us + width_us / 2;
  }

  // Fills in the queue time of the next step, given its idle and execute times.
  void Place(double launch_us, ByPhase<double>& us) {
    // Each start follows from the previous end, as CUDA gives long intervals less precisely. If
    // that puts it before the launch, the clocks have drifted, and the launch corrects them.
    const double start_us = std::max(last_end_us_ + us[Phase::kIdle], launch_us);
    us[Phase::kQueue] = start_us - launch_us;
    last_end_us_ = start_us + us[Phase::kExecute];
    uncertainty_us_ = alignment_error_us_ + kDrift * (start_us - aligned_at_us_);
  }

  double uncertainty_us() const { return uncertainty_us_; }

 private:
  // Two ordinary crystals, each good to 50 parts per million.
  static constexpr double kDrift = 100e-6;

  double aligned_at_us_ = 0;
  double alignment_error_us_ = 0;
  double uncertainty_us_ = 0;
  double last_end_us_ = 0;
};

}  // namespace stepgraph::internal

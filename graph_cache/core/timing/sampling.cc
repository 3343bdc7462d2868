#include "stepgraph/internal/sampling.h"

#include <algorithm>

namespace stepgraph::internal {

Sampler::Sampler(const Options& options)
    : every_(options.time_device ? options.time_every : 0), steps_to_sample_(every_) {}

// From half of `every_` to one and a half times it.
int Sampler::NextPeriod() {
  const int reach = every_ / 2;
  return every_ - reach + static_cast<int>(random_() % static_cast<unsigned>(2 * reach + 1));
}

UntimedSteps::UntimedSteps(const Options& options, LedgerWriter& writer) : writer_(writer) {
  steps_.reserve(2 * static_cast<std::size_t>(options.time_every - 1));
}

// Gives each step its usual times and `longer_us` more execution, and returns how long all take.
double UntimedSteps::LayOut(double from_us, double longer_us) {
  double end_us = from_us;
  for (auto& [account, record, around, times] : steps_) {
    const Timings& timings = record.mode == StepMode::kEager ? account->eager : account->graph;
    // A call that waited for room left the device several steps to work on, however late it was.
    const bool had_work = record.us[Phase::kWait] > 0 && writer_.ledger().in_flight() > 1;
    const double late_us = had_work ? 0 : std::max(0.0, record.launch_us - end_us);
    times = {.execute_us = timings.details.usual_execute.us() + longer_us,
             .idle_us = late_us + timings.details.lead.us(),
             .starved = late_us > 0};
    end_us += times.idle_us + times.execute_us;
  }
  return end_us - from_us;
}

void UntimedSteps::Estimate(Stretch stretch, bool exactly) {
  if (steps_.empty()) return;
  const double from_us = stretch.begin_us + filled_us_;
  const double room_us = std::max(0.0, stretch.us - filled_us_);
  double guessed_us = LayOut(from_us, 0);
  // Gaps follow from the host's times, so what is left over went to steps that ran long. Those
  // close some of the gaps, so their length is found by bisection.
  if (exactly && guessed_us < room_us) {
    constexpr int kHalvings = 10;
    double enough_us = room_us - guessed_us;
    double step_us = enough_us;
    for (int i = 0; i < kHalvings; ++i) {
      step_us /= 2;
      if (LayOut(from_us, enough_us - step_us) >= room_us) enough_us -= step_us;
    }
    guessed_us = LayOut(from_us, enough_us);
  }

  const double scale = guessed_us > room_us ? room_us / guessed_us : 1;
  double end_us = from_us;
  for (auto& [account, record, around, times] : steps_) {
    times.idle_us *= scale;
    times.execute_us *= scale;
    times.queue_us = std::max(0.0, end_us + times.idle_us - record.launch_us);
    end_us += times.idle_us + times.execute_us;
    writer_.PostEstimate(*account, record, times, around);
  }
  filled_us_ += end_us - from_us;
  steps_.clear();
}

}  // namespace stepgraph::internal

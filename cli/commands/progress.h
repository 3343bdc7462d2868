#pragma once

#include <chrono>
#include <cstdint>

namespace stepgraph::cli {

// Follows training on standard error: a bar on a terminal, and a line for an epoch at most every
// second.
class Progress {
 public:
  Progress(std::int64_t first_step, std::int64_t total_steps, std::int64_t steps_per_epoch);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Step `step`, counted from 1, has finished. A workload without a loss has no weight.
  void Add(std::int64_t step, double loss, std::int64_t weight);

  // Over the latest epoch, or as much of it as has run; NaN if there is no loss.
  double mean_loss() const { return loss_sum_ / weight_sum_; }

 private:
  using Clock = std::chrono::steady_clock;
  void DrawBar(std::int64_t step, Clock::time_point now);

  std::int64_t first_step_;
  std::int64_t total_steps_;
  std::int64_t steps_per_epoch_;
  Clock::time_point begin_ = Clock::now();
  Clock::time_point drawn_;
  Clock::time_point said_ = begin_;
  double loss_sum_ = 0;
  double weight_sum_ = 0;
  bool warned_ = false;
};

}  // namespace stepgraph::cli

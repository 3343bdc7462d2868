#pragma once

#include <chrono>
#include <cstdint>

#include "stepgraph/internal/cli/console.h"

namespace stepgraph::cli {

// On standard error, shows a bar if that is a terminal, and epochs' losses, at most one a second.
class Progress {
 public:
  Progress(std::int64_t first_step, std::int64_t total_steps, std::int64_t steps_per_epoch);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Notes a finished step, counted from 1. `weight` is the number of terms in its loss, if any.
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

// On standard error, shows a bar if that is a terminal, and otherwise a line every ten seconds.
class EvaluationProgress {
 public:
  void Show(std::int64_t batches_done, std::int64_t total_batches);

 private:
  StatusLine status_;
  std::chrono::steady_clock::time_point begin_ = std::chrono::steady_clock::now();
  std::chrono::steady_clock::duration next_{};  // When to speak again, counted from `begin_`.
};

}  // namespace stepgraph::cli

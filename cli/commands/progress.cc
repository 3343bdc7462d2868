#include "progress.h"

#include <cmath>
#include <string>
#include <utility>

namespace stepgraph::cli {

using namespace std::chrono_literals;

namespace {

std::string Bar(std::int64_t done, std::int64_t total) {
  constexpr std::int64_t kWidth = 24;
  const auto filled = static_cast<std::size_t>(kWidth * done / total);
  return absl::StrFormat("[%-*s]", kWidth, std::string(filled, '#'));
}

}  // namespace

Progress::Progress(std::int64_t first_step, std::int64_t total_steps, std::int64_t steps_per_epoch)
    : first_step_(first_step), total_steps_(total_steps), steps_per_epoch_(steps_per_epoch) {}

Progress::~Progress() { ShowStatus(""); }

void Progress::Add(std::int64_t step, double loss, std::int64_t weight) {
  if ((step - 1) % steps_per_epoch_ == 0) loss_sum_ = weight_sum_ = 0;
  if (weight > 0) {
    loss_sum_ += loss * static_cast<double>(weight);
    weight_sum_ += static_cast<double>(weight);
    if (!std::isfinite(loss) && !std::exchange(warned_, true)) {
      Warn(absl::StrFormat("the loss of step %d is not finite: look at the data, or lower --lr",
                           step));
    }
  }
  const bool epoch_ends = step % steps_per_epoch_ == 0 && weight > 0;
  if (!epoch_ends && !HasTerminal()) return;
  const Clock::time_point now = Clock::now();
  if (epoch_ends && now - said_ >= 1s) {
    said_ = now;
    Say(absl::StrFormat("epoch %d: loss %.4g", step / steps_per_epoch_, mean_loss()));
  }
  if (now - drawn_ >= 100ms) DrawBar(step, now);
}

void Progress::DrawBar(std::int64_t step, Clock::time_point now) {
  drawn_ = now;
  const double rate =
      static_cast<double>(step - first_step_) / std::chrono::duration<double>(now - begin_).count();
  ShowStatus(absl::StrFormat("%s step %d/%d%s  %.0f s left", Bar(step, total_steps_), step,
                             total_steps_,
                             weight_sum_ > 0 ? absl::StrFormat("  loss %.4g", mean_loss()) : "",
                             static_cast<double>(total_steps_ - step) / rate));
}

void EvaluationProgress::Show(std::int64_t batches_done, std::int64_t total_batches) {
  const auto elapsed = std::chrono::steady_clock::now() - begin_;
  if (elapsed < next_) return;
  const std::string text =
      absl::StrFormat("evaluating batch %d/%d", batches_done + 1, total_batches);
  ShowStatus(Bar(batches_done, total_batches) + ' ' + text);
  if (!HasTerminal() && batches_done > 0) Say(text);
  next_ = elapsed + (HasTerminal() ? 100ms : 10s);
}

}  // namespace stepgraph::cli

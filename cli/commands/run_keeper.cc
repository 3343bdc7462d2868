#include "run_keeper.h"

#include <cmath>
#include <stdexcept>
#include <utility>

#include "stepgraph/internal/cli/console.h"

namespace stepgraph::cli {

RunKeeper::RunKeeper(const Flags& flags, const Trainer& trainer)
    : trainer_(trainer), checkpoint_(flags.save), checked_step_(trainer.next_step()) {
  std::error_code ignored;
  if (std::filesystem::equivalent(flags.resume, flags.save, ignored)) saved_step_ = checked_step_;
}

void RunKeeper::Try(FunctionRef<void()> task) {
  try {
    task();
  } catch (const std::exception& error) {
    if (!failure_) {
      failure_ = std::current_exception();
      failure_text_ = error.what();
    } else if (failure_text_ != error.what()) {
      Say(std::string("error: ") + error.what());
    }
  }
}

void RunKeeper::ThrowFailure() const {
  if (failure_) std::rethrow_exception(failure_);
}

void RunKeeper::NoteLoss(std::int64_t step, double loss) {
  if (!std::isfinite(loss) && step > checked_step_ && !doubted_step_) doubted_step_ = step;
}

void RunKeeper::CheckIfInDoubt() {
  if (doubted_step_) Try([&] { Check(); });
}

void RunKeeper::CheckAndSave() {
  Try([&] {
    Check();
    if (diverged_) return;
    checkpoint_.Write([&](const std::string& path) {
      trainer_.Save(path);
      saved_step_ = trainer_.next_step();
    });
  });
}

// A loss that is not finite may do no harm, as under --skip-nonfinite.
void RunKeeper::Check() {
  const std::optional<std::int64_t> doubted = std::exchange(doubted_step_, std::nullopt);
  checked_step_ = trainer_.next_step();
  const std::string tensor = diverged_ ? "" : trainer_.FirstNotFinite();
  if (tensor.empty()) return;
  diverged_ = true;
  const std::string& path = checkpoint_.path();
  std::string kept = path.empty() ? "" : absl::StrFormat(" Nothing was saved to %s.", path);
  if (saved_step_) kept = absl::StrFormat(" %s still holds step %d.", path, *saved_step_);
  throw std::runtime_error(absl::StrFormat(
      "training diverged %s \"%s\" is no longer finite.%s Look at the data, lower --lr, or use "
      "--clip or --skip-nonfinite",
      doubted ? absl::StrFormat("at step %d: its loss was not finite, and", *doubted)
              : absl::StrFormat("by step %d:", checked_step_),
      tensor, kept));
}

}  // namespace stepgraph::cli

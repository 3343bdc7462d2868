#include "run_keeper.h"

#include <cmath>
#include <stdexcept>
#include <utility>

#include "stepgraph/internal/cli/console.h"

namespace stepgraph::cli {
namespace {

namespace fs = std::filesystem;

std::optional<fs::file_time_type> WrittenAt(const std::string& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return std::nullopt;
  return fs::last_write_time(path, ignored);
}

}  // namespace

RunKeeper::RunKeeper(const Flags& flags, const Trainer& trainer)
    : trainer_(trainer),
      path_(flags.save),
      written_at_(WrittenAt(path_)),
      checked_step_(trainer.next_step()) {
  std::error_code ignored;
  if (fs::equivalent(flags.resume, path_, ignored)) saved_step_ = trainer.next_step();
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
    if (!diverged_ && !path_.empty()) Save();
  });
}

// A loss that is not finite may do no harm, as under --skip-nonfinite.
void RunKeeper::Check() {
  const std::optional<std::int64_t> doubted = std::exchange(doubted_step_, std::nullopt);
  checked_step_ = trainer_.next_step();
  const std::string tensor = diverged_ ? "" : trainer_.FirstNotFinite();
  if (tensor.empty()) return;
  diverged_ = true;
  std::string kept = path_.empty() ? "" : absl::StrFormat(" Nothing was saved to %s.", path_);
  if (saved_step_) kept = absl::StrFormat(" %s still holds step %d.", path_, *saved_step_);
  throw std::runtime_error(absl::StrFormat(
      "training diverged %s \"%s\" is no longer finite.%s Look at the data, lower --lr, or use "
      "--clip or --skip-nonfinite",
      doubted ? absl::StrFormat("at step %d: its loss was not finite, and", *doubted)
              : absl::StrFormat("by step %d:", checked_step_),
      tensor, kept));
}

void RunKeeper::Save() {
  if (const auto now = WrittenAt(path_); now && now != written_at_) {
    const fs::path taken = path_;
    for (int number = 2; WrittenAt(path_); ++number) {
      path_ = fs::path(taken).replace_extension(std::to_string(number)) += taken.extension();
    }
    Warn(absl::StrFormat("another job has written %s meanwhile, so this one saves to %s",
                         taken.string(), path_));
  }
  trainer_.Save(path_);
  written_at_ = WrittenAt(path_);
  saved_step_ = trainer_.next_step();
}

}  // namespace stepgraph::cli

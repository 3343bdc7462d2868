#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <string>

#include "own_file.h"
#include "stepgraph/engine/function_ref.h"
#include "stepgraph/internal/cli/trainer.h"

namespace stepgraph::cli {

// Sees to it that a run which goes wrong loses as little as it can. It saves only what is finite,
// replaces no other job's checkpoint, and holds an error back until all the rest has been written.
class RunKeeper {
 public:
  RunKeeper(const Flags& flags, const Trainer& trainer);

  // If the task throws, the run has failed. The first such error waits for ThrowFailure.
  void Try(FunctionRef<void()> task);
  bool failed() const { return failure_ != nullptr; }
  void ThrowFailure() const;

  // For each finished step that has a loss, counted from 1.
  void NoteLoss(std::int64_t step, double loss);
  // Between steps: looks at the weights if a loss was not finite.
  void CheckIfInDoubt();
  // Looks at the weights, and writes the checkpoint of --save if they are finite.
  void CheckAndSave();
  bool diverged() const { return diverged_; }

 private:
  void Check();

  const Trainer& trainer_;
  OwnFile checkpoint_;
  std::optional<std::int64_t> saved_step_;
  std::int64_t checked_step_;
  std::optional<std::int64_t> doubted_step_;
  bool diverged_ = false;
  std::exception_ptr failure_;
  std::string failure_text_;
};

}  // namespace stepgraph::cli

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "stepgraph/internal/ledger_writer.h"
#include "stepgraph/internal/policy.h"
#include "stepgraph/internal/profile_window.h"
#include "stepgraph/internal/step_timer.h"

namespace stepgraph::internal {

// The life of a step, less its device work. Its driver, which is the Runner in C++ and the Replayer
// in Python, does that work, and goes through these stages on each call:
//
//   1. OpenWindowIfDue, and timer.Begin, which makes room among the steps in flight.
//   2. It builds the key, and asks policy.Decide how to run it.
//   3. It copies the inputs, and captures if told to. It reports captures and audits to the policy.
//   4. It launches the graph or calls the body, between timer.BeforeLaunch and timer.AfterLaunch.
//   5. It copies the results out, and calls End and CloseWindowIfDue.
class StepLife {
 public:
  StepLife(const DeviceInfo& device, const Options& options, AuditOrder order, Timeline& timeline);
  StepLife(const StepLife&) = delete;
  StepLife& operator=(const StepLife&) = delete;

  // For a driver that honours Options::time_every, in place of the timer's.
  void BeforeLaunch(StepMode mode, KeyStats& stats) {
    constexpr int kFirstStepsTimed = 16;
    int& timed = (RanEagerly(mode) ? stats.eager : stats.graph).details.first_steps_timed;
    const bool sets_up = mode == StepMode::kWarmup || mode == StepMode::kCapture;
    const bool among_first = !sets_up && timed < kFirstStepsTimed;
    timed += among_first ? 1 : 0;
    timer.BeforeLaunch(/*must_time=*/sets_up || among_first || mode == StepMode::kAudit);
  }
  // Ends the step in the timer. If the policy had it run eagerly, `entry` tells the ledger why.
  void End(StepMode mode, const Policy::Entry* entry, const LedgerWriter::Account& account,
           std::int64_t batch, EventImpl* done = nullptr);
  // Logs an event, under the number of the step that is next or under way.
  void Note(CacheEvent::Kind kind, std::string key, std::string reason);

  // The window is the steps that a profiler asks for. It opens and closes with none in flight.
  bool has_window() const { return window_ != nullptr; }
  bool in_window_if_any() const { return window_ == nullptr || window_->open(); }
  void OpenWindowIfDue();
  void CloseWindowIfDue();
  void CloseWindow();  // For a run that may have ended inside it.
  void ForgoWindow() { window_.reset(); }

  // Called once all steps are posted, before a window's trace is written.
  std::function<void()> complete_ledger;

  LedgerWriter writer;
  Policy policy;
  StepTimer timer;

 private:
  Timeline& timeline_;
  std::unique_ptr<ProfileWindow> window_;
};

}  // namespace stepgraph::internal

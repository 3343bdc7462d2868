#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <utility>

#include "bindings.h"
#include "stepgraph/internal/clock_alignment.h"
#include "stepgraph/internal/ledger_writer.h"
#include "stepgraph/internal/policy.h"
#include "stepgraph/internal/profile_window.h"

namespace stepgraph::python {

// The policy and the writer of a step whose device work Python does. A call goes: Begin, Decide,
// Launch, End, and later Finish; Mark gives the time since the last of these to a phase.
class Cache {
 public:
  Cache(const DeviceInfo& device, const Options& options);

  void Begin();
  void Mark(int phase);
  // The mode, and the graph or None.
  std::pair<int, nb::object> Decide(const internal::Key& key);
  // For a step that is never captured. Returns whether it is the key's first.
  bool Open(const internal::Key& key);
  void Launch();
  void End(int mode, bool starved);
  void Finish(double idle_us, double execute_us);
  // Ends and finishes a step whose work is done.
  void EndOnHost(int mode);

  // These are about the key of the call under way.
  bool IsAuditing() const { return entry_->state() == internal::KeyState::kAuditing; }
  void Warmed() { policy_.Warmed(*entry_); }
  void Audited() { policy_.Audited(*entry_); }
  void AuditLapsed() { policy_.AuditLapsed(*entry_); }
  void Captured(nb::object graph);
  void TooLarge(const std::string& reason) { policy_.TooLarge(*entry_, reason); }
  void Failed(const std::string& message);
  // Runs this call eagerly, though its key could be captured.
  void PutOff(const std::string& reason);
  void StayEager(const std::string& reason) { current_.account->eager_reason = reason; }
  void Warn(const std::string& message);

  void Clear(const std::string& reason) { policy_.Clear(reason); }
  void DropGraphs(const std::string& reason) { policy_.DropAll(reason); }
  void Align(double before_us, double width_us);
  double Now() const;

  internal::ProfileWindow* window() const { return window_.get(); }
  const Ledger& ledger() const { return ledger_writer_.ledger(); }
  const Options& options() const { return options_; }
  std::uint64_t steps() const { return steps_; }

 private:
  struct Flight {
    StepRecord record;
    internal::LedgerWriter::Account account;
  };

  void Post();

  Options options_;
  internal::LedgerWriter ledger_writer_;
  internal::Policy policy_;
  internal::ClockAlignment clocks_;
  std::unique_ptr<internal::ProfileWindow> window_ = internal::ProfileWindow::FromEnvironment();
  std::deque<Flight> flights_;
  std::uint64_t steps_ = 0;

  Flight current_;
  internal::Policy::Entry* entry_ = nullptr;
  double origin_us_ = 0;
  double mark_us_ = 0;
  double left_us_ = 0;  // When the caller last got control back.
};

}  // namespace stepgraph::python

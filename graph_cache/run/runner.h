#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "capture/capturer.h"
#include "region_timer.h"
#include "step_call.h"
#include "stepgraph/engine/state.h"
#include "stepgraph/internal/backend.h"
#include "stepgraph/internal/ledger_writer.h"
#include "stepgraph/internal/profile_window.h"
#include "stepgraph/internal/resolve_options.h"
#include "stepgraph/internal/step_timer.h"

namespace stepgraph::internal {

// The life of a step, which GraphCache and Step share: make room, look up, feed, capture, launch,
// fetch, and account for the time of each.
class Runner final : public Resource {
 public:
  // How the replay check overrules the policy.
  enum class Override : std::uint8_t { kNone, kEager, kAudit };

  static std::shared_ptr<Runner> Create(const Stream& stream, const Options& options);
  Runner(const Stream& stream, const Options& options);
  ~Runner() override;

  void Run(StepCall& work);
  void Prepare(StepCall& work, const State& state);
  void SetStrict(bool strict) { capturer_.policy().set_strict(strict); }
  void Invalidate();

  const Ledger& Poll();
  const Ledger& Drain();
  // Waits for an event that follows `step`, and counts the time as that step's sync.
  void Await(const Event& event, std::uint64_t step, std::source_location where);

  // Throws if called from a body or a callback, or while another thread is inside.
  void RequireIdle(const char* what) { const Busy busy(*this, what); }

  const Stream& stream() const { return stream_; }
  const Options& options() const { return options_; }
  std::uint64_t steps() const { return steps_; }
  const Graph* graph() const { return compiled_ != nullptr ? &compiled_->graph : nullptr; }

  std::function<void(const StepRecord&, std::size_t slot)> on_step;
  Override overridden = Override::kNone;

 private:
  class Busy {
   public:
    Busy(Runner& runner, const char* what);
    Busy(const Busy&) = delete;
    Busy& operator=(const Busy&) = delete;
    ~Busy() { busy_.store(false, std::memory_order_release); }

   private:
    std::atomic<bool>& busy_;
  };

  double Origin() const;
  void RunStep(StepCall& work);
  void PrepareKey(StepCall& work, const State& state);
  void OpenWindow();
  void CloseWindow();
  double MakeRoom();
  void Collect();
  void CollectAll();
  Capturer::Plan Decide(double& agreeing);
  Capturer::Plan DecideTogether(bool ahead);
  void Launch(Capturer::Plan& plan, StepCall& work, Flights::Flight& flight);
  SharedOutputs RunEagerly(StepCall& work, const char* range);
  double Now() const { return device_.NowMicroseconds(); }

  Stream stream_;
  DeviceImpl& device_;
  Options options_;  // Before the graphs, which must be destroyed before their ranks.
  std::uint64_t steps_ = 0;
  LedgerWriter ledger_writer_;
  Capturer capturer_;
  Flights flights_;
  std::optional<RegionTimer> regions_;
  std::unique_ptr<ProfileWindow> window_;
  bool name_ranges_ = UnderProfiler();  // Naming each step and key takes time.
  Key key_;
  const Compiled* compiled_ = nullptr;  // Of the latest step.
  std::atomic<bool> busy_ = false;

  double origin_us_;
  double left_us_;         // When the caller last got control back.
  double blocked_us_ = 0;  // On results, since then.
};

}  // namespace stepgraph::internal

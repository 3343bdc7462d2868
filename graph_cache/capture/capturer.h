#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>

#include "rank_agreement.h"
#include "recorder.h"
#include "run/step_call.h"
#include "stepgraph/internal/ledger_writer.h"
#include "stepgraph/internal/policy.h"

namespace stepgraph::internal {

// Carries out the policy's decisions: captures, audits and falls back, until there is something to
// launch or the body must run eagerly.
class Capturer {
 public:
  struct Plan {
    StepMode mode = StepMode::kEager;
    Policy::Entry* entry = nullptr;
    Compiled* compiled = nullptr;  // Null if the body is to run eagerly.
    bool ahead = false;            // The call is of Prepare.
    BufferWatch::Status buffers = BufferWatch::Status::kIntact;
  };

  Capturer(const Stream& stream, const Options& options, LedgerWriter& writer,
           const std::uint64_t& steps);

  // The lookup. It does no device work.
  Plan Decide(const Key& key, bool ahead = false);
  // With other ranks: changes the plan until all have the same.
  void Agree(Plan& plan, const Key& key, bool ahead = false);
  // Does the capture or audit that the plan asks for, which may change the plan.
  void Realise(Plan& plan, StepCall& work, ByPhase<double>& us);

  Policy& policy() { return policy_; }

 private:
  void RealiseAlone(Plan& plan, StepCall& work, ByPhase<double>& us);
  void RealiseTogether(Plan& plan, StepCall& work, ByPhase<double>& us);
  Votes Propose(const Plan& plan) const;
  void YieldToOtherRanks(Plan& plan);
  void Capture(Plan& plan, Recording recording, ByPhase<double>& us);
  void Audit(Plan& plan, Recording recording, ByPhase<double>& us);
  void ReportDoubts(const Key& key, const AuditFindings& findings);
  void Note(CacheEvent::Kind kind, const Key& key, std::string reason);

  LedgerWriter& ledger_writer_;
  RanksImpl* ranks_;  // Null if alone.
  const std::uint64_t& steps_;
  Recorder recorder_;
  Policy policy_;
  std::unique_ptr<Policy::Payload> single_use_;  // A graph that is launched once and not kept.
  std::set<std::string> doubts_;                 // Already reported.
};

}  // namespace stepgraph::internal

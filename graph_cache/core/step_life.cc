#include "stepgraph/internal/step_life.h"

#include <utility>

namespace stepgraph::internal {

StepLife::StepLife(const DeviceInfo& device, const Options& options, AuditOrder order,
                   Timeline& timeline)
    : writer(device, options),
      policy(
          options, order,
          [this](CacheEvent::Kind kind, const Key& key, std::string reason) {
            if (kind == CacheEvent::Kind::kChoice) writer.Open(key)->choice = reason;
            Note(kind, key.ToString(), std::move(reason));
          },
          [this] { return timer.steps() + 1; },
          [this](const Key& key) {
            const LedgerWriter::Account account = writer.Open(key);
            return account->details.race.emplace(RaceOf(*account));
          }),
      timer(timeline, options, writer),
      timeline_(timeline),
      window_(ProfileWindow::FromEnvironment(options.name)) {}

void StepLife::End(StepMode mode, const Policy::Entry* entry, const LedgerWriter::Account& account,
                   std::int64_t batch, EventImpl* done) {
  if (mode == StepMode::kEager && entry != nullptr) {
    if (!entry->eager_reason().empty()) account->eager_reason = entry->eager_reason();
    if (entry->state() == KeyState::kFailed) writer.CountFallback();
  }
  timer.End(mode, account, batch, done);
}

void StepLife::Note(CacheEvent::Kind kind, std::string key, std::string reason) {
  writer.Note({timer.steps() + 1, kind, std::move(key), std::move(reason)});
}

void StepLife::OpenWindowIfDue() {
  if (!window_ || !window_->ClaimAt(timer.steps() + 1)) return;
  timer.PostAll();
  window_->Open();
  if (window_->has_profiler()) timeline_.SetProfiling(true);
  // A profiler ties regions to a graph's nodes only if it saw the graph being recorded.
  if (!window_->writes_trace() && !policy.strict()) {
    policy.DropAll("the profiler must see it recorded");
  }
}

void StepLife::CloseWindowIfDue() {
  if (window_ && window_->EndsAt(timer.steps())) CloseWindow();
}

void StepLife::CloseWindow() {
  if (!window_ || !window_->open()) return;
  timer.PostAll();
  if (complete_ledger) complete_ledger();
  if (window_->has_profiler()) timeline_.SetProfiling(false);
  window_->Close(writer.ledger());
}

}  // namespace stepgraph::internal

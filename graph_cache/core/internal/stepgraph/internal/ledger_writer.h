#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <string>

#include "stepgraph/graph_cache/ledger.h"
#include "stepgraph/graph_cache/options.h"
#include "stepgraph/internal/key.h"

namespace stepgraph::internal {

// Writes the ledger and the log. It calls no device.
class LedgerWriter {
 public:
  // A key's statistics, which are not folded into those of the rare keys while this is held.
  using Account = std::shared_ptr<KeyStats>;

  LedgerWriter(const DeviceInfo& device, const Options& options);

  Account Open(const Key& key);

  // Counts a step that has finished.
  void Post(KeyStats& stats, const StepRecord& record);
  // Counts the one-off phases of work that was no step.
  void PostSetup(KeyStats& stats, const ByPhase<double>& us);
  void CountCapture(KeyStats& stats, std::size_t nodes);
  void CountFallback() { ++ledger_.totals_.fallbacks; }
  void NoteQueueUncertainty(double microseconds);
  void Note(CacheEvent event);

  const Ledger& ledger() const { return ledger_; }

 private:
  void FoldRarestKey();

  Ledger ledger_;
  std::size_t recent_steps_;
  bool log_;
  std::function<void(std::string_view)> print_;
  absl::flat_hash_map<std::string, Account> accounts_;
  KeyStats* rare_ = nullptr;
  std::uint64_t last_id_ = 0;
};

}  // namespace stepgraph::internal

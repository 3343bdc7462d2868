#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "stepgraph/engine/error.h"
#include "stepgraph/graph_cache/ledger.h"
#include "stepgraph/graph_cache/options.h"
#include "stepgraph/internal/key.h"

namespace stepgraph::internal {

// Decides how each call runs, and which graphs to keep. It calls no device, and never looks inside
// a graph.
class Policy {
 public:
  // Whatever the caller replays. Dropping it must be safe with launches in flight.
  struct Payload {
    virtual ~Payload() = default;
  };

  struct Entry {
    Key key;
    std::unique_ptr<Payload> graph;
    bool warm = false;
    bool one_off = false;
    int audits_due = 0;
    std::optional<Error> failure;  // Why the key will not be captured again.

    std::size_t nodes = 0;  // Remembered after an eviction.
    std::uint64_t last_use = 0;
    std::uint64_t captured_at = 0;
    std::uint64_t uses_since_capture = 0;
    int streak = 0;       // Calls since the graph that it would displace was last used.
    int turned_away = 0;  // Streaks cut short by a use of that graph.
    std::string dropped;  // Why its last graph went.
    std::string eager_reason;
  };

  struct Decision {
    StepMode mode;
    Entry& entry;  // Valid until the next Decide or Clear.
  };

  using Listener = std::function<void(CacheEvent::Kind, const Key&, std::string reason)>;

  Policy(const Options& options, Listener listener);

  // Throws if the key's audit has failed, or if a strict cache has no graph for it. With `ahead`,
  // the key is captured even if that costs a busier one its graph.
  Decision Decide(const Key& key, bool ahead = false);

  Decision RunEagerly(Entry& entry, std::string_view reason);

  // Keeps the graph, evicting others as needed. Returns it if it alone is over the limit.
  std::unique_ptr<Payload> Admit(Entry& entry, std::unique_ptr<Payload> graph, std::size_t nodes);
  void Drop(Entry& entry, const std::string& reason);
  // From now on the key throws this error or, where falling back is allowed, runs eagerly.
  void GiveUp(Entry& entry, const Error& error);
  void DropAll(const std::string& reason);
  // Also makes every key warm up again.
  void Clear(const std::string& reason = "the cache was invalidated");

  void set_strict(bool strict) { strict_ = strict; }
  bool strict() const { return strict_; }
  bool may_fall_back() const { return fall_back_ && !strict_; }

 private:
  using List = std::list<Entry>;  // Most recently used first.

  Entry& Touch(const Key& key, bool& is_new);
  Decision DecideWithoutGraph(Entry& entry, std::uint64_t previous_use, bool is_new, bool ahead);
  bool MayDisplace(Entry& entry, std::uint64_t previous_use);
  void EvictOldest();
  Key::Difference Nearest(const Entry& entry) const;
  void WarnOfStorm(const Entry& entry);

  Mode mode_;
  Audit audit_;
  std::size_t max_graphs_;
  std::size_t max_nodes_;
  bool fall_back_;
  Listener listener_;

  List captured_;
  List seen_;  // Keys without a graph.
  absl::flat_hash_map<std::string, List::iterator> index_;
  std::size_t nodes_ = 0;
  std::uint64_t calls_ = 0;
  std::size_t one_offs_ = 0;  // Keys that have been called exactly once.
  int patience_;              // The streak that earns a place in a full cache.
  bool strict_ = false;
  bool warned_ = false;
};

}  // namespace stepgraph::internal

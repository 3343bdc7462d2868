#include "stepgraph/internal/policy.h"

#include <algorithm>
#include <utility>

#include "stepgraph/internal/require.h"

namespace stepgraph::internal {
namespace {

using Kind = CacheEvent::Kind;

constexpr std::size_t kMaxSeen = 1024;
constexpr std::size_t kSeenToCompare = 16;
constexpr int kMinPatience = 2;
constexpr int kMaxPatience = 32;
// A graph evicted after fewer uses than this was probably not worth its capture.
constexpr std::uint64_t kUsesThatPay = 16;
// One that has missed this many of its usual turns is no longer wanted: the workload has moved on.
constexpr std::uint64_t kIntervalsToAbandon = 16;
// What counts as a storm.
constexpr std::size_t kMinOneOffs = 32;
constexpr int kTimesTurnedAway = 3;

}  // namespace

Policy::Policy(const Options& options, Listener listener)
    : mode_(options.mode),
      audit_(options.audit),
      max_graphs_(options.max_graphs),
      max_nodes_(options.max_nodes),
      fall_back_(options.fall_back),
      listener_(std::move(listener)),
      patience_(kMinPatience) {}

Policy::Decision Policy::Decide(const Key& key, bool ahead) {
  bool is_new = false;
  Entry& entry = Touch(key, is_new);
  const std::uint64_t previous_use = std::exchange(entry.last_use, ++calls_);
  if (!entry.graph) return DecideWithoutGraph(entry, previous_use, is_new, ahead);
  ++entry.uses_since_capture;
  const bool audit = audit_ == Audit::kAlways || (audit_ == Audit::kOnce && entry.audits_due > 0);
  return {audit ? StepMode::kAudit : StepMode::kReplay, entry};
}

Policy::Entry& Policy::Touch(const Key& key, bool& is_new) {
  if (!captured_.empty() && captured_.front().key.bytes() == key.bytes()) return captured_.front();
  if (const auto found = index_.find(key.bytes()); found != index_.end()) {
    List& list = found->second->graph ? captured_ : seen_;
    list.splice(list.begin(), list, found->second);
    return list.front();
  }
  is_new = true;
  while (seen_.size() >= kMaxSeen) {
    index_.erase(seen_.back().key.bytes());
    seen_.pop_back();
  }
  seen_.push_front({.key = key});
  index_[key.bytes()] = seen_.begin();
  return seen_.front();
}

Policy::Decision Policy::DecideWithoutGraph(Entry& entry, std::uint64_t previous_use, bool is_new,
                                            bool ahead) {
  if (strict_ && !ahead && mode_ == Mode::kGraph) {
    Fail(ErrorCode::kCapture,
         "the cache is strict, and has no graph for {%s}: %s. Prepare this key, or pad to one that "
         "is prepared",
         entry.key.ToString(),
         entry.failure           ? entry.failure->what()
         : entry.dropped.empty() ? Nearest(entry).detail
                                 : entry.dropped);
  }
  if (entry.failure) {
    if (!may_fall_back() || ahead) throw Error(*entry.failure);
    return RunEagerly(entry, entry.failure->what());
  }
  const bool may_capture = ahead || MayDisplace(entry, previous_use);
  if (is_new) {
    listener_(Kind::kMiss, entry.key, Nearest(entry).detail);
    entry.one_off = !ahead;
    if (entry.one_off && ++one_offs_ > std::max(max_graphs_, kMinOneOffs)) WarnOfStorm(entry);
  } else if (std::exchange(entry.one_off, false)) {
    --one_offs_;
  }
  if (!entry.warm) return {StepMode::kWarmup, entry};
  if (mode_ == Mode::kEager) return RunEagerly(entry, "graphs are turned off");
  if (entry.nodes > max_nodes_) {
    return RunEagerly(entry, absl::StrFormat("its graph has %d nodes, and max_nodes is %d",
                                             entry.nodes, max_nodes_));
  }
  if (may_capture) return {StepMode::kCapture, entry};
  if (entry.turned_away >= kTimesTurnedAway) WarnOfStorm(entry);
  return RunEagerly(entry, "the cache is full of graphs that are still in use");
}

Policy::Decision Policy::RunEagerly(Entry& entry, std::string_view reason) {
  if (entry.eager_reason != reason) {
    entry.eager_reason = reason;
    listener_(Kind::kEager, entry.key, entry.eager_reason);
  }
  return {StepMode::kEager, entry};
}

// Plain LRU would capture on every call of a cycle that is longer than the cache. So a key takes
// the oldest graph's place only after several calls during which that graph went unused.
bool Policy::MayDisplace(Entry& entry, std::uint64_t previous_use) {
  const bool has_room = captured_.size() < max_graphs_ && nodes_ + entry.nodes <= max_nodes_;
  if (has_room || captured_.empty()) return true;
  if (captured_.back().last_use > previous_use) {
    entry.turned_away += entry.streak > 0 ? 1 : 0;
    entry.streak = 0;
  }
  entry.streak = std::min(entry.streak + 1, kMaxPatience);
  return entry.streak >= patience_;
}

std::unique_ptr<Policy::Payload> Policy::Admit(Entry& entry, std::unique_ptr<Payload> graph,
                                               std::size_t nodes) {
  entry.nodes = nodes;
  listener_(Kind::kCapture, entry.key,
            (nodes > 0 ? absl::StrFormat("%d nodes; ", nodes) : "") +
                (entry.dropped.empty() ? "the key has no graph yet" : entry.dropped));
  if (nodes > max_nodes_) {
    listener_(Kind::kWarning, entry.key,
              absl::StrFormat("this key will run eagerly, as its graph has %d nodes. Raise "
                              "max_nodes from %d",
                              nodes, max_nodes_));
    return graph;
  }
  while (captured_.size() >= max_graphs_ || nodes_ + nodes > max_nodes_) EvictOldest();
  entry.graph = std::move(graph);
  entry.audits_due = 1;
  entry.captured_at = calls_;
  entry.uses_since_capture = 0;
  entry.streak = entry.turned_away = 0;
  entry.eager_reason.clear();
  nodes_ += nodes;
  captured_.splice(captured_.begin(), seen_, index_.at(entry.key.bytes()));
  if (patience_ > 2 * kMinPatience) WarnOfStorm(entry);
  return nullptr;
}

void Policy::EvictOldest() {
  Entry& oldest = captured_.back();
  if (oldest.uses_since_capture < kUsesThatPay) {
    patience_ = std::min(patience_ * 2, kMaxPatience);
  } else if (const std::uint64_t interval =
                 (oldest.last_use - oldest.captured_at) / oldest.uses_since_capture;
             calls_ - oldest.last_use > kIntervalsToAbandon * interval) {
    patience_ = std::max(patience_ / 2, kMinPatience);
  }
  Drop(oldest,
       captured_.size() >= max_graphs_
           ? absl::StrFormat("it was the least recently used, and max_graphs is %d", max_graphs_)
           : absl::StrFormat("it was the least recently used, and max_nodes is %d", max_nodes_));
}

void Policy::Drop(Entry& entry, const std::string& reason) {
  if (!entry.graph) return;
  entry.graph.reset();
  entry.dropped = "its last graph was dropped because " + reason;
  nodes_ -= entry.nodes;
  seen_.splice(seen_.begin(), captured_, index_.at(entry.key.bytes()));
  listener_(Kind::kEviction, entry.key, reason);
}

void Policy::GiveUp(Entry& entry, const Error& error) {
  Drop(entry, "its audit failed");
  entry.failure = error;
  if (!may_fall_back()) return;
  entry.eager_reason = error.what();
  listener_(Kind::kWarning, entry.key, "this key will run eagerly: " + entry.eager_reason);
}

void Policy::DropAll(const std::string& reason) {
  while (!captured_.empty()) Drop(captured_.back(), reason);
}

void Policy::Clear(const std::string& reason) {
  DropAll(reason);
  // Code that has changed may load and allocate again, so every key warms up again.
  for (Entry& entry : seen_) {
    entry.warm = false;
    entry.nodes = 0;
    entry.failure.reset();
  }
  patience_ = kMinPatience;
}

Key::Difference Policy::Nearest(const Entry& entry) const {
  Key::Difference nearest{.what = "the key", .detail = "it is the first key"};
  const auto consider = [&](const Entry& other) {
    if (&other == &entry) return;
    Key::Difference difference = entry.key.Against(other.key);
    if (nearest.distance == 0 || difference.distance < nearest.distance) {
      nearest = std::move(difference);
    }
  };
  // The most recent wins a tie, and nothing is nearer than 1.
  std::size_t seen = 0;
  for (auto other = captured_.begin(); other != captured_.end() && nearest.distance != 1; ++other) {
    consider(*other);
  }
  for (auto other = seen_.begin();
       other != seen_.end() && nearest.distance != 1 && ++seen <= kSeenToCompare; ++other) {
    consider(*other);
  }
  return nearest;
}

void Policy::WarnOfStorm(const Entry& entry) {
  if (mode_ == Mode::kEager || std::exchange(warned_, true)) return;
  listener_(
      Kind::kWarning, entry.key,
      absl::StrFormat("%s takes too many values for a cache of %d graphs%s, so some steps run "
                      "eagerly. Pad it to a few buckets, pass it in device memory, leave it "
                      "out, or raise the limits",
                      Nearest(entry).what, max_graphs_,
                      nodes_ > 0 ? absl::StrFormat(" and %d nodes", max_nodes_) : ""));
}

}  // namespace stepgraph::internal

#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "stepgraph/engine/device.h"
#include "stepgraph/engine/shape.h"
#include "stepgraph/graph_cache/distribution.h"
#include "stepgraph/graph_cache/ledger_details.h"
#include "stepgraph/graph_cache/phase.h"

namespace stepgraph {

namespace internal {
class LedgerWriter;
}

enum class StepMode : std::uint8_t {
  kWarmup,   // A key's first call: a real step, run eagerly.
  kCapture,  // Recorded, instantiated, uploaded and launched.
  kAudit,    // Recorded again, compared with the graph, and replayed.
  kReplay,
  kEager,
  kUpdate,  // Recorded again, patched into the graph, and launched.
};

std::string_view Name(StepMode mode);

struct RegionTime {
  std::string name;
  double begin_us;  // Since the step's first region began.
  double us;
  std::size_t depth;  // How many regions it lies in.
};

// One finished step.
struct StepRecord {
  std::uint64_t step = 0;  // From 1. A call that throws before its work is queued gets none.
  std::uint64_t key_id = 0;
  std::int64_t batch = 0;  // Without padding.
  StepMode mode = StepMode::kEager;
  // The device had run out of work when this step had been queued, so `execute` may include gaps.
  // It is known only where `execute` is.
  bool starved = false;
  double begin_us = 0;   // When Run was called, since the ledger began.
  ByPhase<double> us;    // Queue, execute and idle are NaN where the device was not timed.
  double launch_us = 0;  // When its work was launched, since the ledger began.
  // With Options::time_copies: how long before the step's start its inputs' copies began, and took.
  double copies_lead_us = 0;
  double copies_us = 0;
  std::vector<RegionTime> regions;  // With Options::time_regions, in the order that they began.
};

// The steps of one key that ran in one way.
struct Timings {
  std::uint64_t steps = 0;
  std::uint64_t starved = 0;
  ByPhase<Distribution> us;  // Only the phases from kWait on are filled in.
  // In order of first use. A step's regions of one name are summed into one sample.
  std::vector<std::pair<std::string, Distribution>> regions;

  internal::TimingDetails details;
};

// All that is known of one key, over the whole run.
struct KeyStats {
  std::uint64_t id = 0;  // 0 for the entry that gathers rare keys once there are over 256.
  std::string key;
  std::int64_t batch = 0;
  Shape shape;  // Of its first array, or else of the batch alone.
  std::size_t nodes = 0;
  std::map<std::string, std::size_t> kernels;  // Its graph's nodes, counted by name.
  std::uint64_t captures = 0;
  std::uint64_t replays = 0;      // Launches of a graph, the first included.
  std::uint64_t eager_steps = 0;  // The warm-up included.
  std::string eager_reason;       // Why its latest eager step ran so, warm-ups apart.

  Distribution warmup_us;
  ByPhase<double> setup_us;  // Totals, from kCapture to kAudit.
  double first_launch_us = 0;
  // Its replays, and its eager steps other than warm-ups.
  Timings graph;
  Timings eager;

  std::string choice;           // What Mode::kAuto kept, and why.
  std::size_t graph_bytes = 0;  // As of its latest capture; see Options::max_graph_bytes.

  internal::KeyDetails details;
};

// Something that the cache did, and why.
struct CacheEvent {
  enum class Kind : std::uint8_t { kMiss, kCapture, kEviction, kEager, kWarning, kChoice };

  std::uint64_t step;  // The step that was next, or under way.
  Kind kind;
  std::string key;
  std::string reason;
};

std::string_view Name(CacheEvent::Kind kind);

// The account of the steps that have finished. Its memory is bounded however long the run is.
class Ledger {
 public:
  struct Totals {
    std::uint64_t steps = 0;
    std::uint64_t captures = 0;
    std::uint64_t replays = 0;
    std::uint64_t eager_steps = 0;
    std::uint64_t evictions = 0;
    std::uint64_t fallbacks = 0;        // Steps run eagerly after a failed capture or audit.
    std::uint64_t first_wait_step = 0;  // 0 if Run has never blocked.
    double queue_uncertainty_us = 0;    // The worst of any step.
    ByPhase<double> us;                 // Of every step, warm-ups too.
    // With Options::time_every: the steps whose `queue`, `execute` or `idle` is estimated there.
    std::uint64_t estimated_steps = 0;
  };

  const DeviceInfo& device() const { return device_; }
  int in_flight() const { return in_flight_; }
  const Totals& totals() const { return totals_; }
  // In order of first use.
  const std::list<KeyStats>& keys() const { return keys_; }
  // The latest 1,024, oldest first.
  const std::deque<CacheEvent>& events() const { return events_; }
  // The latest Options::recent_steps, oldest first.
  std::vector<StepRecord> Recent() const;

  const internal::RunDetails& details() const { return details_; }

 private:
  friend class internal::LedgerWriter;

  DeviceInfo device_;
  int in_flight_ = 0;
  Totals totals_;
  internal::RunDetails details_;
  std::list<KeyStats> keys_;
  std::deque<CacheEvent> events_;
  std::vector<StepRecord> ring_;
  std::size_t oldest_ = 0;
};

}  // namespace stepgraph

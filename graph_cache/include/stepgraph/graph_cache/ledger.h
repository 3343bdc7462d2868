#pragma once

/// @file
/// The account of finished steps. All times are in microseconds.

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

/// How a step was run.
///
/// @code
/// cache.OnStep([](const sg::StepRecord& r) { std::cout << (r.mode == sg::StepMode::kReplay); });
/// @endcode
enum class StepMode : std::uint8_t {
  kWarmup,   ///< A key's first call: a real step, run eagerly.
  kCapture,  ///< Recorded, instantiated, uploaded and launched.
  kAudit,    ///< Recorded again, compared with the graph, and replayed.
  kReplay,   ///< Only launched.
  kEager,    ///< Run without a graph, for a reason that the ledger's events give.
  kUpdate,   ///< Recorded again, patched into the graph, and launched.
};

/// The word that reports use, such as "replay".
std::string_view Name(StepMode mode);

/// The device's time in one Region of one step.
///
/// @code
/// cache.OnStep([](const sg::StepRecord& record) {
///   for (const sg::RegionTime& region : record.regions) std::cout << region.name << region.us;
/// });
/// @endcode
///
/// It throws nothing.
struct RegionTime {
  std::string name;   ///< As Region was given it.
  double begin_us;    ///< Since the step's first region began.
  double us;          ///< From its start to its end.
  std::size_t depth;  ///< How many regions it lies in.
};

/// One finished step.
///
/// @code
/// cache.OnStep([](const sg::StepRecord& record) {
///   std::cout << record.step << ": " << record.us[sg::Phase::kExecute] << " µs\n";
/// });
/// @endcode
///
/// It throws nothing.
struct StepRecord {
  std::uint64_t step = 0;    ///< From 1. A call that throws before its work is queued gets none.
  std::uint64_t key_id = 0;  ///< The KeyStats::id of its key.
  std::int64_t batch = 0;    ///< Without padding.
  StepMode mode = StepMode::kEager;  ///< How it was run.
  /// The device had run out of work when this step had been queued, so `execute` may include gaps.
  /// It is known only where `execute` is.
  bool starved = false;
  double begin_us = 0;   ///< When Run was called, since the ledger began.
  ByPhase<double> us;    ///< Queue, execute and idle are NaN where the device was not timed.
  double launch_us = 0;  ///< When its work was launched, since the ledger began.
  /// With Options::time_copies: how long before the step's start its inputs' copies began.
  double copies_lead_us = 0;
  /// With Options::time_copies: how long those took.
  double copies_us = 0;
  std::vector<RegionTime> regions;  ///< With Options::time_regions, in the order that they began.
};

/// The steps of one key that ran in one way: as replays, or eagerly.
///
/// @code
/// const sg::Timings& replays = cache.Drain().keys().front().graph;
/// std::cout << replays.us[sg::Phase::kDispatch].median() << " µs a launch\n";
/// @endcode
///
/// It throws nothing.
struct Timings {
  std::uint64_t steps = 0;    ///< How many there were.
  std::uint64_t starved = 0;  ///< Those of them that were StepRecord::starved.
  ByPhase<Distribution> us;   ///< Only the phases from kWait on are filled in.
  /// In order of first use. A step's regions of one name are summed into one sample.
  std::vector<std::pair<std::string, Distribution>> regions;

  /// @private
  internal::TimingDetails details;
};

/// All that is known of one key, over the whole run.
///
/// @code
/// for (const sg::KeyStats& stats : cache.Drain().keys()) std::cout << stats.key << stats.replays;
/// @endcode
///
/// It throws nothing.
struct KeyStats {
  std::uint64_t id = 0;    ///< 0 for the entry that gathers rare keys once there are over 256.
  std::string key;         ///< As reports print it, such as "batch=128".
  std::int64_t batch = 0;  ///< With padding. In a GraphCache, the field "batch", or else 0.
  Shape shape;             ///< Of its first array, or else of the batch alone.
  std::size_t nodes = 0;   ///< Of its graph.
  std::map<std::string, std::size_t> kernels;  ///< Its graph's nodes, counted by name.
  std::uint64_t captures = 0;     ///< More than one if its graph was evicted or dropped.
  std::uint64_t replays = 0;      ///< Launches of a graph, the first included.
  std::uint64_t eager_steps = 0;  ///< The warm-up included.
  std::string eager_reason;       ///< Why its latest eager step ran so, warm-ups apart.

  /// The host's time in its warm-ups.
  Distribution warmup_us;
  ByPhase<double> setup_us;    ///< Totals, from kCapture to kAudit.
  double first_launch_us = 0;  ///< Of its graphs' first launches, which `dispatch` leaves out.
  /// Its replays.
  Timings graph;
  /// Its eager steps other than warm-ups.
  Timings eager;

  std::string choice;           ///< What Mode::kAuto kept, and why.
  std::size_t graph_bytes = 0;  ///< As of its latest capture; see Options::max_graph_bytes.

  /// @private
  internal::KeyDetails details;
};

/// Something that the cache did, and why.
///
/// @code
/// for (const sg::CacheEvent& event : cache.Drain().events()) {
///   std::cout << Name(event.kind) << " of " << event.key << ": " << event.reason << '\n';
/// }
/// @endcode
///
/// It throws nothing.
struct CacheEvent {
  /// What the cache did.
  enum class Kind : std::uint8_t {
    kMiss,      ///< A key was new.
    kCapture,   ///< It was recorded.
    kEviction,  ///< Its graph was dropped.
    kEager,     ///< It began to run eagerly, or does so for a new reason.
    kWarning,   ///< A warning was printed.
    kChoice,    ///< Mode::kAuto kept graphs or eager steps.
  };

  std::uint64_t step;  ///< The step that was next, or under way.
  Kind kind;           ///< What happened.
  std::string key;     ///< To which key.
  std::string reason;  ///< Why, in words.
};

/// The word that the log uses, such as "eviction".
std::string_view Name(CacheEvent::Kind kind);

/// The account of the steps that have finished. Its memory is bounded however long the run is. Each
/// GraphCache and Step has one.
///
/// @code
/// const sg::Ledger& ledger = cache.Drain();
/// std::cout << ledger.totals().replays << " of " << ledger.totals().steps << " were replays\n";
/// @endcode
///
/// It throws nothing.
class Ledger {
 public:
  /// Counts and sums over the whole run.
  struct Totals {
    std::uint64_t steps = 0;            ///< All that have finished.
    std::uint64_t captures = 0;         ///< Graphs that were made.
    std::uint64_t replays = 0;          ///< Launches of a graph, the first included.
    std::uint64_t eager_steps = 0;      ///< Warm-ups included.
    std::uint64_t evictions = 0;        ///< Graphs that were dropped, for any reason.
    std::uint64_t fallbacks = 0;        ///< Steps run eagerly after a failed capture or audit.
    std::uint64_t first_wait_step = 0;  ///< 0 if Run has never blocked.
    double queue_uncertainty_us = 0;    ///< The worst of any step.
    ByPhase<double> us;                 ///< Of every step, warm-ups too.
    /// With Options::time_every: the steps whose `queue`, `execute` or `idle` is estimated there.
    std::uint64_t estimated_steps = 0;
  };

  /// Where the steps ran.
  const DeviceInfo& device() const { return device_; }
  /// As in Options.
  int in_flight() const { return in_flight_; }
  /// Over all keys.
  const Totals& totals() const { return totals_; }
  /// Each key's statistics, in order of first use.
  const std::list<KeyStats>& keys() const { return keys_; }
  /// The latest 1,024 things that the cache did, oldest first.
  const std::deque<CacheEvent>& events() const { return events_; }
  /// The latest Options::recent_steps steps, oldest first.
  std::vector<StepRecord> Recent() const;

  /// @private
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

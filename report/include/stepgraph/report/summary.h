#pragma once

/// @file
/// What a ledger's measurements mean.
///
/// A Ledger only holds measurements. Summarize copies them into a Summary and interprets them: for
/// each key and the run, what limits its steps, when its capture pays off, and how much its times
/// drift. Nothing here waits for a device or runs work on one, and a Summary may outlive its
/// ledger.
///
/// Print a Summary for the table, or give it to ToJson, whose result ToHtml and Compare read.

#include <cstdint>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stepgraph/graph_cache/ledger.h"

namespace stepgraph {

/// What limits a key's steps, or a whole run. docs/verdicts.md gives the rules.
///
/// @code
/// const bool starving = sg::Summarize(cache.Drain()).verdict == sg::Verdict::kInputBound;
/// @endcode
enum class Verdict : std::uint8_t {
  kUnknown,         ///< There were too few steps, or the device was not timed.
  kDeviceBound,     ///< The kernels themselves.
  kDispatchBound,   ///< Launching them.
  kInputBound,      ///< Your code between steps, or the staging and copying of inputs.
  kSyncBound,       ///< The host waits for each step before it prepares the next.
  kCaptureBound,    ///< Captures and audits.
  kWarmupBound,     ///< The first calls of keys.
  kOtherWorkBound,  ///< Other work on the stream, or another cache's calls.
};

/// The words that reports use, such as "device-bound".
std::string_view Name(Verdict verdict);

/// One key's statistics, and what they mean.
///
/// @code
/// const sg::KeySummary busiest = sg::Summarize(cache.Drain()).keys.front();
/// std::cout << busiest.stats.key << ": " << busiest.advice << '\n';
/// @endcode
///
/// It throws nothing.
struct KeySummary {
  /// The timings of its replays or of its eager steps, whichever are more.
  const Timings& usual() const {
    return stats.graph.steps >= stats.eager.steps ? stats.graph : stats.eager;
  }

  KeyStats stats;                       ///< A copy of the ledger's.
  Verdict verdict = Verdict::kUnknown;  ///< What limits its steps.
  std::string advice;                   ///< How much could be gained, and how, in words.
  /// The replays after which the capture has paid for itself; infinite if it never will. It is
  /// known only if the key has also run eagerly, beyond its warm-up.
  std::optional<double> break_even;
  /// How much each phase's median drifts over the recent steps, as a fraction. Needs 14 steps.
  std::map<Phase, double> noise;
};

/// A whole run's statistics, and what they mean.
///
/// @code
/// std::cout << sg::Summarize(cache.Drain());
/// @endcode
///
/// It throws nothing.
struct Summary {
  DeviceInfo device;                    ///< Where the steps ran.
  int in_flight = 0;                    ///< As in Options.
  Ledger::Totals totals;                ///< As in the ledger.
  std::vector<KeySummary> keys;         ///< The most used first.
  std::vector<CacheEvent> events;       ///< As in the ledger.
  std::vector<StepRecord> timeline;     ///< The earliest 48 of the ledger's recent steps.
  std::vector<std::string> notes;       ///< What a reader of these times should know, in words.
  Verdict verdict = Verdict::kUnknown;  ///< Of all keys together.
  std::string advice;                   ///< Likewise.

  /// @private
  internal::RunDetails details;
};

/// A copy, which does not refer to the ledger. It never waits, so Drain first to include all steps.
Summary Summarize(const Ledger& ledger);

/// A table for each of the most used keys, and the notes.
std::ostream& operator<<(std::ostream& out, const Summary& summary);

}  // namespace stepgraph

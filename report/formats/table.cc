#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ostream>

#include "analysis/causes.h"
#include "kernel_rows.h"
#include "stepgraph/internal/text.h"
#include "stepgraph/report/summary.h"
#include "text_columns.h"

namespace stepgraph {
namespace {

using internal::Counted;
using internal::DurationText;
using internal::Wrapped;

constexpr std::size_t kKeysShown = 4;
constexpr std::size_t kKernelsShown = 15;
constexpr double kSmallestShareShown = 0.0005;

struct Line {
  const char* clock;
  Phase phase;
  const char* meaning;
};
constexpr std::array kLines = {
    Line{"host", Phase::kFeed, "staging inputs"},
    Line{"host", Phase::kUpdate, "recording the body and patching its graph"},
    Line{"host", Phase::kDispatch, "lookup and launch"},
    Line{"host", Phase::kWait, "blocked by the limit on steps in flight"},
    Line{"host", Phase::kOther, "the rest of the call"},
    Line{"host", Phase::kSync, "blocked on a result or on host memory"},
    Line{"host", Phase::kLoop, "your code between steps"},
    Line{"device", Phase::kQueue, "from launch to start"},
    Line{"device", Phase::kExecute, "from start to end"},
    Line{"device", Phase::kIdle, "between steps, copies included"},
};
constexpr std::array kHostTimedLines = {
    Line{"", Phase::kDispatch, "until the call returns"},
    Line{"", Phase::kSync, "from there until its work is complete"},
    Line{"", Phase::kExecute, "from the call until its work is complete"},
    Line{"", Phase::kLoop, "your code between steps"},
};

std::string OneOffCosts(const KeyStats& stats, bool host_timed) {
  const auto part = [&](Phase phase) {
    return absl::StrFormat("%s %s", Name(phase), DurationText(stats.setup_us[phase]));
  };
  std::string text = "once: warmup " + DurationText(stats.warmup_us.total());
  if (stats.warmup_us.count() > 1) text += " in " + Counted(stats.warmup_us.count(), "call");
  if (const double us = stats.details.wall[internal::Cause::kWarmup]; us > 0 && !host_timed) {
    text += absl::StrFormat(" (%s on the device)", DurationText(us));
  }
  if (stats.captures == 0) return text;
  return absl::StrFormat("%s, %s, %s\n        capture = %s + %s + %s", text, part(Phase::kCapture),
                         part(Phase::kAudit), part(Phase::kRecord), part(Phase::kInstantiate),
                         part(Phase::kUpload));
}

std::string Remark(const Line& line, const Timings& timings, bool eager, const Summary& run) {
  if (run.details.host_timed) return line.meaning;
  if (line.phase == Phase::kDispatch && eager) return "the body, which may block on a full queue";
  std::string remark = line.meaning;
  if (line.phase == Phase::kQueue) remark += ", ±" + DurationText(run.totals.queue_uncertainty_us);
  if (line.phase == Phase::kExecute &&
      (eager || 2 * timings.starved > timings.us[Phase::kExecute].count())) {
    remark += ", with any launch gaps";
  }
  return remark;
}

// A phase that took no time, or was not measured, has no row.
std::string PhaseTable(const Timings& timings, bool eager, const Summary& run) {
  const bool host_timed = run.details.host_timed;
  const char* with_graph = timings.us[Phase::kUpdate].count() > 0 ? "updated" : "graph";
  std::vector<std::vector<std::string>> rows = {
      {"", host_timed ? "" : (eager ? "eager" : with_graph), "median", "p95", "total"}};
  const auto add = [&](std::string_view group, std::string_view name, const Distribution& us,
                       const std::string& remark, double estimated_us = 0) {
    rows.push_back({std::string(group), std::string(name), DurationText(us.median()),
                    DurationText(us.Quantile(0.95)),
                    (estimated_us > 0 ? "~" : "") + DurationText(us.total() + estimated_us),
                    remark});
  };
  std::string_view clock;
  for (const Line& line : host_timed ? std::span<const Line>(kHostTimedLines) : kLines) {
    if (timings.us[line.phase].total() == 0) continue;
    add(std::exchange(clock, line.clock) == line.clock ? "" : line.clock, Name(line.phase),
        timings.us[line.phase], Remark(line, timings, eager, run),
        timings.details.estimated_us[line.phase]);
  }
  for (const auto& [name, us] : timings.regions) add("region", name, us, "part of execute");
  return internal::Columns(rows, "llrrrl", host_timed ? 0 : 2);
}

// Where the wall time went, and the verdict that follows.
std::string Account(const internal::Shares& wall, Verdict verdict, const std::string& advice,
                    bool host_timed) {
  std::vector<std::vector<std::string>> rows;
  for (const internal::Cause cause : internal::ByShare(wall)) {
    if (wall[cause] < kSmallestShareShown * wall.total()) break;
    rows.push_back({internal::Percent(wall[cause], wall.total()), DurationText(wall[cause]),
                    internal::WordsFor(cause, host_timed)});
  }
  const std::string heading = absl::StrFormat("  wall time %s%s:\n", DurationText(wall.total()),
                                              host_timed ? "" : ", by what the device did");
  return (rows.empty() ? "" : heading + internal::Columns(rows, "rrl", 4)) +
         Wrapped(absl::StrFormat("%s: %s", Name(verdict), advice), 2);
}

std::string Counts(std::uint64_t captures, std::size_t nodes, std::uint64_t replays,
                   std::uint64_t eager_steps) {
  return absl::StrFormat("%s%s, %s, %s", Counted(captures, "capture"),
                         nodes > 0 ? " of " + Counted(nodes, "node") : "",
                         Counted(replays, "replay"), Counted(eager_steps, "eager step"));
}

std::string GraphMemory(const KeyStats& stats, const DeviceInfo& device) {
  if (stats.graph_bytes == 0) return "none beyond what the driver already held";
  return internal::BytesText(static_cast<double>(stats.graph_bytes)) +
         (device.backend == Backend::kCuda ? ", by the fall in the device's free memory" : "");
}

void PrintKey(std::ostream& out, const KeySummary& key, const Summary& run) {
  const KeyStats& stats = key.stats;
  const bool host_timed = run.details.host_timed;
  out << '\n'
      << Wrapped(internal::KeyHeading(stats.key, host_timed), 0) << "  "
      << (host_timed ? Counted(stats.eager_steps, "call")
                     : Counts(stats.captures, stats.nodes, stats.replays, stats.eager_steps))
      << '\n';
  if (stats.nodes > 0) out << "  graph memory: " << GraphMemory(stats, run.device) << '\n';
  if (!stats.eager_reason.empty()) out << Wrapped("why eager: " + stats.eager_reason, 2);
  if (!stats.choice.empty()) out << Wrapped("timed both ways: " + stats.choice, 2);
  if (stats.warmup_us.count() + stats.captures > 0)
    out << "  " << OneOffCosts(stats, host_timed) << '\n';
  if (stats.graph.steps > 0) out << PhaseTable(stats.graph, /*eager=*/false, run);
  if (stats.eager.steps > 0) out << PhaseTable(stats.eager, /*eager=*/true, run);
  if (const internal::Json times = KernelTimesJson(stats.details.kernel_times); !times.is_null()) {
    const internal::Rows rows = internal::KernelRows(times, kKernelsShown);
    if (rows.size() > 1) out << internal::Columns(rows, "llrrr", 2);
    out << Wrapped(internal::KernelRemark(times), 2);
  }
  if (key.break_even) {
    out << "  break-even: "
        << (std::isinf(*key.break_even)
                ? "never"
                : Counted(static_cast<std::uint64_t>(*key.break_even), "replay"))
        << '\n';
  }
  if (key.verdict != Verdict::kUnknown || run.keys.size() == 1) {
    out << Account(stats.details.wall, key.verdict, key.advice, host_timed);
  }
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Summary& summary) {
  const Ledger::Totals& totals = summary.totals;
  std::string heading = Counted(totals.steps, "step") + " on " + summary.device.name;
  if (!summary.details.name.empty()) heading = summary.details.name + ", " + heading;
  if (!summary.details.host_timed) {
    heading += ": " + Counts(totals.captures, 0, totals.replays, totals.eager_steps);
  }
  out << Wrapped(heading, 0);
  const std::size_t shown = std::min(summary.keys.size(), kKeysShown);
  for (std::size_t i = 0; i < shown; ++i) PrintKey(out, summary.keys[i], summary);
  if (shown < summary.keys.size()) {
    out << "\nNot shown: " << Counted(summary.keys.size() - shown, "key") << " with fewer steps.\n";
  }
  if (summary.keys.size() > 1) {
    out << "\nThe whole run\n"
        << Account(summary.details.wall, summary.verdict, summary.advice,
                   summary.details.host_timed);
  }
  for (const std::string& note : summary.notes) out << '\n' << Wrapped(note, 0);
  return out;
}

}  // namespace stepgraph

#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ostream>

#include "stepgraph/internal/text.h"
#include "stepgraph/report/summary.h"
#include "text_columns.h"

namespace stepgraph {
namespace {

using internal::Counted;
using internal::DurationText;
using internal::Wrapped;

constexpr std::size_t kKeysShown = 4;

struct Line {
  const char* clock;
  Phase phase;
  const char* meaning;
};
constexpr std::array kLines = {
    Line{"host", Phase::kFeed, "staging inputs"},
    Line{"", Phase::kDispatch, "lookup and launch"},
    Line{"", Phase::kWait, "blocked by the limit on steps in flight"},
    Line{"", Phase::kOther, "the rest of Run"},
    Line{"", Phase::kSync, "blocked reading a result"},
    Line{"", Phase::kLoop, "your code between steps"},
    Line{"device", Phase::kQueue, "from launch to start"},
    Line{"", Phase::kExecute, "from start to end"},
    Line{"", Phase::kIdle, "between steps, copies included"},
};

std::string OneOffCosts(const KeyStats& stats) {
  const auto part = [&](Phase phase) {
    return absl::StrFormat("%s %s", Name(phase), DurationText(stats.setup_us[phase]));
  };
  std::string text = "once: warmup " + DurationText(stats.warmup_us.total());
  if (stats.captures == 0) return text;
  return absl::StrFormat("%s, %s, %s\n        capture = %s + %s + %s", text, part(Phase::kCapture),
                         part(Phase::kAudit), part(Phase::kRecord), part(Phase::kInstantiate),
                         part(Phase::kUpload));
}

std::string Table(const Timings& timings, bool eager, double queue_uncertainty) {
  std::vector<std::vector<std::string>> rows = {
      {"", eager ? "eager" : "graph", "median", "p95", "total"}};
  for (const auto& [clock, phase, meaning] : kLines) {
    const Distribution& us = timings.us[phase];
    std::string remark = meaning;
    if (phase == Phase::kQueue && us.count() > 0) remark += ", ±" + DurationText(queue_uncertainty);
    if (phase == Phase::kDispatch && eager) remark = "the body, which may block on a full queue";
    if (phase == Phase::kExecute && (eager || 2 * timings.starved > timings.steps)) {
      remark += ", with any launch gaps";
    }
    rows.push_back({clock, std::string(Name(phase)), DurationText(us.median()),
                    DurationText(us.Quantile(0.95)),
                    us.count() > 0 ? DurationText(us.total()) : "-", remark});
  }
  for (const auto& [name, us] : timings.regions) {
    rows.push_back({"region", name, DurationText(us.median()), DurationText(us.Quantile(0.95)),
                    DurationText(us.total()), "part of execute"});
  }
  return internal::Columns(rows, "llrrrl", 2);
}

void PrintKey(std::ostream& out, const KeySummary& key, double queue_uncertainty) {
  const KeyStats& stats = key.stats;
  out << '\n' << Wrapped(stats.key, 0) << "  " << Counted(stats.captures, "capture");
  if (stats.nodes > 0) out << " of " << Counted(stats.nodes, "node");
  out << ", " << Counted(stats.replays, "replay") << ", "
      << Counted(stats.eager_steps, "eager step") << '\n';
  if (!stats.eager_reason.empty()) out << Wrapped("why eager: " + stats.eager_reason, 2);
  out << "  " << OneOffCosts(stats) << '\n';
  if (stats.graph.steps > 0) out << Table(stats.graph, /*eager=*/false, queue_uncertainty);
  if (stats.eager.steps > 0) out << Table(stats.eager, /*eager=*/true, queue_uncertainty);
  if (key.break_even) {
    out << "  break-even: "
        << (std::isinf(*key.break_even)
                ? "never"
                : Counted(static_cast<std::uint64_t>(*key.break_even), "replay"))
        << '\n';
  }
  out << Wrapped(absl::StrFormat("%s: %s", Name(key.verdict), key.advice), 2);
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Summary& summary) {
  out << Wrapped(absl::StrFormat("%s on %s: %s, %s, %s", Counted(summary.totals.steps, "step"),
                                 summary.device.name, Counted(summary.totals.captures, "capture"),
                                 Counted(summary.totals.replays, "replay"),
                                 Counted(summary.totals.eager_steps, "eager step")),
                 0);
  const std::size_t shown = std::min(summary.keys.size(), kKeysShown);
  for (std::size_t i = 0; i < shown; ++i) {
    PrintKey(out, summary.keys[i], summary.totals.queue_uncertainty_us);
  }
  if (shown < summary.keys.size()) {
    out << "\nNot shown: " << Counted(summary.keys.size() - shown, "key") << " with fewer steps.\n";
  }
  for (const std::string& note : summary.notes) out << '\n' << Wrapped(note, 0);
  return out;
}

}  // namespace stepgraph

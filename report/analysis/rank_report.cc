#include "stepgraph/internal/rank_report.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "stepgraph/graph_cache/trace.h"
#include "stepgraph/internal/ranks_impl.h"
#include "stepgraph/internal/text.h"

namespace stepgraph {
namespace {

using internal::DurationText;
using Figures = std::map<std::string, double>;

constexpr double kStraggling = 1.2;  // Times the median of the other ranks.

// One rank's median times for a step. Communication includes its wait for the slower ranks.
Figures OwnFigures(const Timings& timings) {
  const auto median = [&](Phase phase) { return timings.us[phase].median(); };
  double communication = 0;
  double computation = 0;
  for (const auto& [name, us] : timings.regions) {
    if (name == kAllReduceRegion) communication = us.median();
    if (name == "forward" || name == "backward" || name == "update") computation += us.median();
  }
  return {{"computation_us", computation},
          {"communication_us", communication},
          {"host_us", median(Phase::kLoop) + median(Phase::kFeed) + median(Phase::kDispatch)}};
}

// The host and the device work side by side, so the slower of the two sets a rank's pace.
double BusyTime(const Figures& rank) {
  return std::max(rank.at("computation_us"), rank.at("host_us"));
}

std::string Range(const std::vector<Figures>& ranks, const std::string& figure) {
  const auto [least, most] =
      std::ranges::minmax_element(ranks, {}, [&](const Figures& rank) { return rank.at(figure); });
  return DurationText(least->at(figure)) + " to " + DurationText(most->at(figure));
}

std::string NameStraggler(std::vector<Figures>& ranks) {
  const auto slowest = std::ranges::max_element(ranks, {}, BusyTime);
  std::vector<double> others;
  for (Figures& rank : ranks) {
    rank["straggler"] = 0;
    if (&rank != &*slowest) others.push_back(BusyTime(rank));
  }
  std::ranges::sort(others);
  const double usual = others[others.size() / 2];
  if (BusyTime(*slowest) <= kStraggling * usual) return "No rank holds the others up.";
  (*slowest)["straggler"] = 1;
  return absl::StrFormat(
      "Rank %d is a straggler: its %s takes %s a step, where the others need %s.",
      slowest - ranks.begin(),
      BusyTime(*slowest) == slowest->at("host_us") ? "host" : "computation",
      DurationText(BusyTime(*slowest)), DurationText(usual));
}

}  // namespace

void CompareRanks(const Ranks& ranks, Summary& summary, RunInfo& run) {
  if (ranks.count() == 1) return;
  const bool known = !summary.keys.empty() && summary.keys.front().verdict != Verdict::kUnknown;
  const nlohmann::json mine =
      known ? nlohmann::json(OwnFigures(summary.keys.front().usual())) : nlohmann::json();
  std::vector<Figures> all;
  for (const std::string& text : ranks.impl()->Gather(mine.dump())) {
    if (text.find("null") != std::string::npos) return;  // That rank could not time its steps.
    all.push_back(nlohmann::json::parse(text).get<Figures>());
  }
  if (all.empty()) return;
  summary.notes.push_back(absl::StrFormat(
      "The tables are those of rank 0. Over the %d ranks, a step's computation takes %s, and its "
      "communication, with any wait for the others, %s. %s",
      all.size(), Range(all, "computation_us"), Range(all, "communication_us"),
      NameStraggler(all)));
  run.ranks = std::move(all);
}

std::string TraceOfRanks(const Ranks& ranks, const Ledger& ledger) {
  if (ranks.count() == 1) return ToTrace(ledger);
  nlohmann::json trace = nlohmann::json::parse(ToTrace(ledger));
  std::vector<std::string> own;
  for (nlohmann::json& event : trace["traceEvents"]) {
    event["pid"] = ranks.rank() + 1;
    if (event.contains("id"))
      event["id"] = event["id"].get<std::int64_t>() * ranks.count() + ranks.rank();
    if (event["name"] == "process_name") {
      event["args"]["name"] = absl::StrFormat("rank %d on %s", ranks.rank(), ledger.device().name);
    }
    own.push_back(event.dump());
  }
  const std::vector<std::string> all = ranks.impl()->Gather(absl::StrJoin(own, ",\n"));
  return "{\"traceEvents\": [\n" + absl::StrJoin(all, ",\n") + "\n]}\n";
}

}  // namespace stepgraph

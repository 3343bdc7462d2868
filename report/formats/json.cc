#include <cmath>

#include "analysis/causes.h"
#include "analysis/patterns.h"
#include "document.h"
#include "kernel_rows.h"
#include "stepgraph/report/export.h"

namespace stepgraph {
namespace {

using internal::Json;

std::string FieldName(Phase phase) { return std::string(Name(phase)) + "_us"; }

Json Statistics(const Distribution& us) {
  return {{"median", us.median()},
          {"p95", us.Quantile(0.95)},
          {"mean", us.mean()},
          {"total", us.total()},
          {"count", us.count()}};
}

void AddTimings(Json& json, const Timings& timings) {
  json["starved_steps"] = timings.starved;
  for (const auto& [name, us] : timings.regions) json["regions"][name] = Statistics(us);
  for (const Phase phase : kPhases) {
    if (phase < Phase::kWait) continue;
    Json& statistics = json[FieldName(phase)] = Statistics(timings.us[phase]);
    if (const double us = timings.details.estimated_us[phase]; us > 0) {
      statistics["estimated_total"] = timings.us[phase].total() + us;
    }
  }
  for (const auto& [name, drift] : {std::pair("execute_us", internal::DriftOfExecute(timings)),
                                    {"step_us", internal::DriftOfStep(timings)}}) {
    if (drift) json["drift"][name] = {{"early", drift->early_us}, {"late", drift->late_us}};
  }
}

Json WallJson(const internal::Shares& wall) {
  if (wall.total() == 0) return nullptr;
  Json json;
  for (std::size_t i = 0; i < internal::kCauses; ++i) {
    json[internal::FieldOf(static_cast<internal::Cause>(i))] = wall.us[i];
  }
  return json;
}

Json BreakEvenJson(const KeySummary& key) {
  if (!key.break_even) return nullptr;
  return std::isinf(*key.break_even) ? Json("never") : Json(*key.break_even);
}

Json UpdateJson(const KeyStats& stats) {
  if (stats.graph.us[Phase::kUpdate].count() == 0) return nullptr;
  Json changes = Json::array();
  for (const auto& [place, text] : stats.details.update.changes) changes.push_back(text);
  return {{"compared", stats.details.update.compared}, {"changes", changes}};
}

Json TotalsJson(const Ledger::Totals& totals) {
  Json json = {
      {"steps", totals.steps},
      {"captures", totals.captures},
      {"replays", totals.replays},
      {"eager_steps", totals.eager_steps},
      {"evictions", totals.evictions},
      {"fallbacks", totals.fallbacks},
      {"estimated_steps", totals.estimated_steps},
      {"first_wait_step", totals.first_wait_step > 0 ? Json(totals.first_wait_step) : Json()},
      {"queue_uncertainty_us", totals.queue_uncertainty_us}};
  for (const Phase phase : kPhases) json[FieldName(phase)] = totals.us[phase];
  return json;
}

Json StepJson(const StepRecord& step) {
  Json json = {{"step", step.step},
               {"mode", Name(step.mode)},
               {"begin_us", step.begin_us},
               {"launch_us", step.launch_us}};
  for (const Phase phase : kPhases) json[FieldName(phase)] = step.us[phase];
  return json;
}

}  // namespace

Json internal::ShapeJson(const KeySummary& key) {
  const KeyStats& stats = key.stats;
  Json capture = {{"total", stats.setup_us[Phase::kCapture]}};
  for (const Phase part : {Phase::kRecord, Phase::kInstantiate, Phase::kUpload, Phase::kAudit}) {
    capture[std::string(Name(part))] = stats.setup_us[part];
  }
  capture["first_launch"] = stats.first_launch_us;
  const bool graph = &key.usual() == &stats.graph;
  Json json = {{"key", stats.key},
               {"key_id", stats.id},
               {"batch", stats.batch},
               {"nodes", stats.nodes},
               {"graph_bytes", stats.nodes > 0 ? Json(stats.graph_bytes) : Json()},
               {"kernels", stats.kernels},
               {"kernel_times", KernelTimesJson(stats.details.kernel_times)},
               {"captures", stats.captures},
               {"replays", stats.replays},
               {"eager_steps", stats.eager_steps},
               {"eager_reason", stats.eager_reason.empty() ? Json() : Json(stats.eager_reason)},
               {"choice", stats.choice.empty() ? Json() : Json(stats.choice)},
               {"waits_for_host_memory", stats.details.waits_for_host_memory},
               {"update", UpdateJson(stats)},
               {"verdict", Name(key.verdict)},
               {"advice", key.advice},
               {"wall_us", WallJson(stats.details.wall)},
               {"break_even", BreakEvenJson(key)},
               {"warmup_us", Statistics(stats.warmup_us)},
               {"capture_us", capture},
               {"mode", graph && stats.captures > 0 ? "graph" : "eager"}};
  AddTimings(json, key.usual());
  for (const auto& [phase, noise] : key.noise) json[FieldName(phase)]["noise"] = noise;
  if (stats.graph.steps > 0 && stats.eager.steps > 0) {
    AddTimings(json[graph ? "eager" : "graph"], graph ? stats.eager : stats.graph);
  }
  return json;
}

std::string ToJson(const Summary& summary, const RunInfo& run) {
  Json shapes = Json::array();
  for (const KeySummary& key : summary.keys) shapes.push_back(internal::ShapeJson(key));
  Json events = Json::array();
  for (const CacheEvent& event : summary.events) {
    events.push_back({{"step", event.step},
                      {"kind", Name(event.kind)},
                      {"key", event.key},
                      {"reason", event.reason}});
  }
  Json timeline = Json::array();
  for (const StepRecord& step : summary.timeline) timeline.push_back(StepJson(step));
  Json report = internal::Heading(summary.device, run);
  if (run.name.empty()) report["name"] = summary.details.name;
  std::map<std::string, std::string> settings = run.settings;
  settings.insert(summary.details.settings.begin(), summary.details.settings.end());
  report["settings"] = settings;
  if (run.wall_s == 0) report["wall_s"] = summary.details.wall.total() / 1e6;
  report.update({{"cache", summary.details.name},
                 {"in_flight", summary.in_flight},
                 {"verdict", Name(summary.verdict)},
                 {"advice", summary.advice},
                 {"wall_us", WallJson(summary.details.wall)},
                 {"floor_us", summary.details.floor_us},
                 {"totals", TotalsJson(summary.totals)},
                 {"shapes", shapes},
                 {"notes", summary.notes},
                 {"events", events},
                 {"timeline", timeline},
                 {"losses", run.losses}});
  if (!run.ranks.empty()) report["ranks"] = run.ranks;
  return internal::Dump(report);
}

}  // namespace stepgraph

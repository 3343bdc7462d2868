#include "stepgraph/internal/sweep.h"

#include <algorithm>
#include <cmath>

#include "diagnosis.h"
#include "formats/sweep_rows.h"
#include "formats/text_columns.h"
#include "stepgraph/internal/estimate.h"
#include "stepgraph/internal/text.h"
#include "stepgraph/internal/verdict.h"

namespace stepgraph {
namespace {

using internal::At;
using internal::Json;
using internal::Number;

Json ValueJson(double value) {
  return std::abs(value) < 1e15 && value == std::floor(value)
             ? Json(static_cast<std::int64_t>(value))
             : Json(value);
}

// A ratio for each round, so that a slow spell of the machine, which hits both modes, cancels.
internal::Estimate Speedup(const SweepPoint& point) {
  std::vector<double> ratios;
  const auto graph = point.rounds.find("step");
  const auto eager = point.rounds.find("eager_step");
  if (graph != point.rounds.end() && eager != point.rounds.end()) {
    for (std::size_t i = 0; i < std::min(graph->second.size(), eager->second.size()); ++i) {
      ratios.push_back(eager->second[i] / graph->second[i]);
    }
  }
  return internal::Estimate(ratios);
}

// Between its bursts a point waits for the others and for the sweep, which says nothing of its
// steps.
Json BurstsJson(KeyStats stats, bool host_timed) {
  using internal::Cause;
  for (const Cause cause :
       {Cause::kWarmup, Cause::kCapture, Cause::kYourCode, Cause::kWaiting, Cause::kOtherWork}) {
    stats.details.wall[cause] = 0;
  }
  stats.graph.details.course = stats.eager.details.course = {};
  return internal::ShapeJson(internal::Judge(stats, {.details = {.host_timed = host_timed}}));
}

Json PointJson(const SweepPoint& point, bool host_timed) {
  Json json = {{"value", ValueJson(point.value)}};
  if (!point.error.empty()) {
    json["error"] = point.error;
    return json;
  }
  json.update(point.report ? At(internal::Parse(*point.report), "shapes").at(0)
                           : BurstsJson(point.stats, host_timed));
  json["memory_bytes"] = point.memory_bytes > 0 ? Json(point.memory_bytes) : Json();
  Json rounds = Json::object();
  for (const auto& [name, samples] : point.rounds) {
    const internal::Estimate estimate(samples);
    rounds[name] = {{"median", estimate.median},
                    {"low", estimate.low},
                    {"high", estimate.high},
                    {"count", samples.size()}};
    if (name != "capture" && json.contains(name + "_us")) {
      json[name + "_us"]["noise"] = estimate.noise;
    }
  }
  const auto median = [&](const std::string& name) { return Number(At(rounds, name, "median")); };
  // A point is captured once a round, so these are of one capture.
  for (const char* part : {"record", "instantiate", "upload", "audit", "first_launch"}) {
    json["capture_us"][part] = median(part);
  }
  json["capture_us"]["total"] = median("capture");
  const internal::Estimate speedup = Speedup(point);
  json["speedup"] = speedup.median;
  // A saving counts only if the speed-up's whole interval lies above 1.
  const double saved_us = speedup.low > 1 ? (speedup.median - 1) * median("step") : NAN;
  if (!std::isnan(speedup.median)) {
    const double replays = internal::BreakEven(median("capture") + median("audit"), saved_us);
    json["break_even"] = std::isinf(replays) ? Json("never") : Json(replays);
  }
  json["rounds"] = rounds;
  return json;
}

}  // namespace

std::string ToJson(const Sweep& sweep, const RunInfo& run) {
  Json points = Json::array();
  for (const SweepPoint& point : sweep.points) points.push_back(PointJson(point, sweep.host_timed));
  Json report = internal::Heading(sweep.device, run);
  report["wall_s"] = sweep.wall_s;
  for (const SweepPoint& point : sweep.points) {
    if (!point.report) continue;
    const Json theirs = internal::Parse(*point.report);
    for (const char* section : {"environment", "settings"}) report[section] = At(theirs, section);
    break;
  }
  report["vary"] = sweep.parameter;
  report["diagnosis"] = internal::Diagnose(sweep.parameter, points);
  report["notes"] = sweep.notes;
  report["points"] = points;
  return internal::Dump(report);
}

std::string SweepText(const SavedReport& saved) {
  const Json report = internal::Parse(saved);
  Require(report.contains("points"), "%s is no sweep", saved.name);
  return internal::RejectIfDamaged(saved.name, [&] {
    const std::string device = internal::Text(At(report, "environment", "device"));
    std::string text = internal::Wrapped(
        internal::Text(At(report, "name")) + (device.empty() ? "" : " on " + device), 0);
    for (const internal::Rows& rows : internal::SweepRows(report)) {
      text += '\n' + internal::Columns(rows, std::string(rows.front().size(), 'r'), 0);
    }
    for (const char* list : {"diagnosis", "notes"}) {
      text += '\n';
      for (const Json& sentence : At(report, list)) {
        text += internal::Wrapped(internal::Text(sentence), 0);
      }
    }
    return text;
  });
}

}  // namespace stepgraph

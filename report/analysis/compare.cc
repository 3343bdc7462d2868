#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "formats/sweep_rows.h"
#include "formats/text_columns.h"
#include "stepgraph/internal/text.h"

namespace stepgraph {
namespace {

using internal::At;
using internal::Json;
using internal::Number;
using internal::Text;
using internal::Wrapped;

// A phase has changed only if it moved by its rule's ratio and microseconds, and by kDeviations
// times the runs' own noise. Noise alone is no guide: two runs differ by more than either shows.
struct Rule {
  const char* phase;
  const char* statistic;
  double ratio;
  double microseconds;
  bool once;  // It has one sample a run.
};
constexpr std::array kRules = {
    Rule{"warmup", "median", 3.3, 50, true},     Rule{"capture", "total", 3.3, 50, true},
    Rule{"feed", "median", 2, 5, false},         Rule{"dispatch", "median", 2, 5, false},
    Rule{"execute", "median", 1.06, 0.5, false}, Rule{"idle", "median", 2, 5, false}};
constexpr double kDeviations = 2.5;
// With too few steps to show their noise, a change must be as large as for one sample.
constexpr double kRatioWithoutNoise = 3.3;
// A change in a phase of every step must also reach this share of the step's execution.
constexpr double kShareOfStep = 0.05;
// On the CPU the loop shares cores with the steps, so its work falls into `execute` in one run and
// into `idle` in the next. There, either counts only if their sum has changed too.
constexpr double kSumRatioForIdle = 1.2;

double TimeOf(const Json& shape, const Rule& rule) {
  const double time = Number(At(shape, std::string(rule.phase) + "_us", rule.statistic));
  if (rule.statistic != std::string_view("total")) return time;
  const double captures = Number(At(shape, "captures"));
  return captures > 0 ? time / (shape.contains("rounds") ? 1 : captures) : NAN;
}

bool MovedBetweenPhases(const Json& before, const Json& after, const Rule& rule) {
  const std::string_view phase = rule.phase;
  if (phase != "execute" && phase != "idle") return false;
  const auto sum = [](const Json& shape) {
    return Number(At(shape, "execute_us", "median")) + Number(At(shape, "idle_us", "median"));
  };
  return std::abs(std::log(sum(after) / sum(before))) <
         std::log(phase == "idle" ? kSumRatioForIdle : rule.ratio);
}

std::string_view ClassifyChange(const Json& before, const Json& after, const Rule& rule,
                                bool on_cpu) {
  const double was = TimeOf(before, rule);
  const double now = TimeOf(after, rule);
  const double change = std::abs(std::log(now / was));
  const double step = rule.once ? 0 : Number(At(before, "execute_us", "median"));
  if (!(std::abs(now - was) >= std::max(rule.microseconds, kShareOfStep * step))) return "same";
  const auto noise = [&](const Json& shape) {
    return Number(At(shape, std::string(rule.phase) + "_us", "noise"));
  };
  const double both = std::hypot(noise(before), noise(after));
  const double needed = std::max(
      std::log(rule.ratio), std::isnan(both) ? std::log(kRatioWithoutNoise) : kDeviations * both);
  if (change >= needed && on_cpu && MovedBetweenPhases(before, after, rule)) return "unsure";
  if (change >= needed) return now > was ? "slower" : "faster";
  return change < std::log(rule.ratio) / 2 ? "same" : "unsure";
}

// A run's shapes by their keys, or a sweep's points by "parameter=value".
std::map<std::string, const Json*> ShapesByName(const Json& report) {
  std::map<std::string, const Json*> shapes;
  for (const Json& shape : At(report, "shapes")) shapes[Text(shape.at("key"))] = &shape;
  for (const Json& point : At(report, "points")) {
    shapes[Text(report.at("vary")) + "=" + Text(point.at("value"))] = &point;
  }
  return shapes;
}

std::string Differences(const Json& before, const Json& after) {
  std::string text;
  for (const char* section : {"environment", "settings"}) {
    std::set<std::string> names;
    for (const Json* report : {&before, &after}) {
      for (const auto& entry : At(*report, section).items()) names.insert(entry.key());
    }
    for (const std::string& name : names) {
      const Json& was = At(before, section, name);
      const Json& now = At(after, section, name);
      if (was != now) {
        text += Wrapped(
            absl::StrFormat("%s: %s was %s, now %s", section, name, Text(was), Text(now)), 0);
      }
    }
  }
  return text;
}

void CompareShape(const std::string& name, const Json& before, const Json& after, bool on_cpu,
                  Comparison& result) {
  result.text += '\n' + Wrapped(name, 0);
  if (after.contains("error")) {
    result.regressed = result.regressed || !before.contains("error");
    result.text += Wrapped("it cannot be run: " + Text(after.at("error")), 2);
    return;
  }
  internal::Rows rows = {{"", "before", "after", "ratio", ""}};
  for (const Rule& rule : kRules) {
    const double was = TimeOf(before, rule);
    const double now = TimeOf(after, rule);
    if (std::isnan(was) || std::isnan(now)) continue;
    const std::string_view verdict = ClassifyChange(before, after, rule, on_cpu);
    result.regressed = result.regressed || verdict == "slower";
    rows.push_back({rule.phase, internal::DurationText(was), internal::DurationText(now),
                    was > 0 ? absl::StrFormat("%.2f", now / was) : "-", std::string(verdict)});
  }
  result.text += internal::Columns(rows, "lrrrl", 2);
  if (const std::string kernels = internal::KernelChanges(before, after); !kernels.empty()) {
    result.text += Wrapped(absl::StrFormat("nodes were %s, now %s: %s", Text(At(before, "nodes")),
                                           Text(At(after, "nodes")), kernels),
                           2);
  }
}

}  // namespace

Comparison Compare(const SavedReport& before, const SavedReport& after) {
  const Json old_report = internal::Parse(before);
  const Json new_report = internal::Parse(after);
  return internal::RejectIfDamaged(before.name + " or " + after.name, [&] {
    Comparison result{.text = Differences(old_report, new_report)};
    std::map<std::string, const Json*> unmatched = ShapesByName(old_report);
    std::string alone;
    bool any = false;
    const bool on_cpu = At(new_report, "environment", "backend") == "cpu";
    for (const auto& [name, shape] : ShapesByName(new_report)) {
      if (const auto old_shape = unmatched.extract(name)) {
        CompareShape(name, *old_shape.mapped(), *shape, on_cpu, result);
        any = true;
      } else {
        alone += Wrapped("only after: " + name, 0);
      }
    }
    Require(any, "%s and %s have no shape in common, so there is nothing to compare", before.name,
            after.name);
    for (const auto& [name, shape] : unmatched) {
      alone += Wrapped("only before: " + name, 0);
    }
    result.text +=
        '\n' + alone +
        (result.regressed ? "There is a regression.\n" : "Nothing is slower beyond noise.\n");
    result.text.erase(0, result.text.find_first_not_of('\n'));
    return result;
  });
}

}  // namespace stepgraph

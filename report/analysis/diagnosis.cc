#include "diagnosis.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <utility>

#include "stepgraph/internal/text.h"

namespace stepgraph::internal {
namespace {

using Points = std::vector<const Json*>;

constexpr double kCliff = 1.3;  // Times what the curve around it leads one to expect.
constexpr double kUnsureCliff = 1.7;
constexpr double kFlat = 0.2;     // An exponent.
constexpr double kLinear = 1.15;  // The largest exponent that passes for it.
constexpr double kWideInterval = 0.1;
constexpr double kAsGoodAsBest = 1.05;
constexpr double kNegligible = 0.05;  // Of a step.
constexpr double kLaunchBound = 1.2;  // A speed-up.
constexpr double kMostlyBetween = 2;  // A step over its execution, from which it is its own curve.

double Measured(const Json& point, const std::string& measure, const char* part = "median") {
  return Number(At(point, "rounds", measure, part));
}

// One phase's time against the parameter, on log-log axes: a segment's slope is its exponent of
// growth. Segment i runs from point i to point i + 1, and is a cliff if it rises well beyond what
// its neighbours' slopes predict, even between the closest ends of the confidence intervals.
class Curve {
 public:
  Curve(Points points, const std::string& parameter, const char* phase)
      : points_(std::move(points)), parameter_(parameter), phase_(phase) {}

  std::size_t segments() const { return points_.size() - 1; }

  // An outlier is one point, too slow or too fast, off a curve that runs on smoothly without it.
  // Left in, it would falsify the slopes on both its sides. Returns a sentence on each.
  std::vector<std::string> RemoveOutliers() {
    std::vector<std::string> sentences;
    for (std::size_t i = 1; i < segments(); ++i) {
      const bool sure = IsOff(i, "low", "high", kCliff);
      if (!(sure || IsOff(i, "median", "median", kUnsureCliff)) || !IsSmoothWithout(i)) continue;
      sentences.push_back(absl::StrFormat(
          "%s %s out of line at %s %s: it takes %s, where the values on either side suggest %s.",
          phase_, sure ? "is" : "may be", parameter_, Label(i), DurationText(Time(i)),
          DurationText(Suggested(i))));
      points_.erase(points_.begin() + static_cast<std::ptrdiff_t>(i));
    }
    return sentences;
  }

  bool IsCliff(std::size_t i) const { return Exceeds(i, "low", "high", kCliff); }
  // By the medians alone, where noise is too great or unknown.
  bool MayBeCliff(std::size_t i) const {
    return IsCliff(i) || Exceeds(i, "median", "median", kUnsureCliff);
  }

  std::string Cliff(std::size_t i) const {
    const Json& before = *points_[i];
    const Json& after = *points_[i + 1];
    std::vector<std::string> changes;
    if (At(before, "nodes") != At(after, "nodes")) {
      changes.push_back(absl::StrFormat("nodes go from %s to %s", Text(At(before, "nodes")),
                                        Text(At(after, "nodes"))));
    }
    if (const std::string kernels = KernelChanges(before, after); !kernels.empty()) {
      changes.push_back("the graph has " + kernels);
    }
    const auto megabytes = [](const Json& point) {
      return Number(At(point, "memory_bytes")) / 1e6;
    };
    if (megabytes(after) > megabytes(before)) {
      changes.push_back(
          absl::StrFormat("memory goes from %.3g to %.3g MB", megabytes(before), megabytes(after)));
    }
    if (Measured(after, "preempted") - Measured(before, "preempted") >
        0.1 * (Time(i + 1) - Time(i))) {
      changes.push_back(absl::StrFormat("threads wait for a core %s a step, up from %s",
                                        DurationText(Measured(after, "preempted")),
                                        DurationText(Measured(before, "preempted"))));
    }
    std::string cliff =
        absl::StrFormat("There %s a cliff in %s between %s %s and %s: it goes from %s to %s.",
                        IsCliff(i) ? "is" : "may be", phase_, parameter_, Label(i), Label(i + 1),
                        DurationText(Time(i)), DurationText(Time(i + 1)));
    if (i + 1 == segments() && Exponent(i) < kLinear) {
      cliff += " That may also be where linear growth sets in; larger values would tell.";
    }
    if (!changes.empty()) return cliff + " There, " + absl::StrJoin(changes, "; ") + ".";
    if (At(after, "nodes") == 0) return cliff;
    return cliff + " Nodes, kernels, memory and preemption do not change there.";
  }

  // Describes the slope of the upper half, where fixed costs matter least, leaving out cliffs.
  std::string Growth() const {
    const std::size_t first = segments() > 2 ? (segments() - 1) / 2 : 0;
    double rise = 0;
    double width = 0;
    bool has_cliff = false;
    for (std::size_t i = first; i < segments(); ++i) {
      has_cliff = has_cliff || MayBeCliff(i);
      if (MayBeCliff(i)) continue;
      rise += Exponent(i) * LogWidth(i);
      width += LogWidth(i);
    }
    const double exponent = std::round(100 * rise / width) / 100 + 0.0;  // Adding turns -0 into 0.
    if (!std::isfinite(exponent)) return "";
    // Over a wide range, even a small exponent adds up to a change that the table plainly shows.
    const double flat = std::min(kFlat, std::log(kCliff) / width);
    const char* words = "falls";
    for (const auto& [least, description] : {std::pair(-flat, "does not grow"),
                                             {flat, "grows less than linearly"},
                                             {0.8, "grows linearly"},
                                             {1.25, "grows faster than linearly"},
                                             {1.7, "grows quadratically"},
                                             {2.4, "grows faster than quadratically"}}) {
      if (exponent >= least) words = description;
    }
    const Json& last = *points_.back();
    const Json& slow_end = exponent > 0 ? last : *points_[first];
    const Json& fast_end = exponent > 0 ? *points_[first] : last;
    const char* doubt = "";
    if (std::abs(exponent) >= flat &&
        !(Measured(slow_end, phase_, "low") > Measured(fast_end, phase_, "high"))) {
      doubt = std::isnan(Measured(last, phase_, "low"))
                  ? " Each point has too few samples to show its noise."
                  : " Noise could explain that.";
    }
    if (phase_ == "dispatch" && Time(segments()) < std::min(kNegligible * Measured(last, "step"),
                                                            Measured(last, "execute"))) {
      return absl::StrFormat("dispatch is too short to matter: %s at %s %s, exponent %.2f.",
                             DurationText(Time(segments())), parameter_, Label(segments()),
                             exponent);
    }
    return absl::StrFormat("%s %s with %s%s: exponent %.2f from %s to %s.%s", phase_, words,
                           parameter_, has_cliff ? ", apart from the cliff" : "", exponent,
                           Label(first), Label(segments()), doubt);
  }

 private:
  // What the segment's end would be without a cliff, as a multiple of its start.
  double ExpectedRise(std::size_t i, const char* low, const char* high) const {
    double exponent = 0;
    if (i > 0) exponent = std::max(exponent, Exponent(i - 1));
    if (i + 1 < segments()) exponent = std::max(exponent, Exponent(i + 1));
    // A curve that is already bending upwards may be on its way to a square.
    if (i + 1 == segments() && exponent > kLinear) exponent = std::max(exponent, 2.0);
    const double by_power = std::exp(exponent * LogWidth(i));
    if (i == 0) return by_power;
    // A fixed cost hides linear growth at first, so the steepest line through the last two counts
    // too.
    const double slope =
        (Measured(*points_[i], phase_, high) - Measured(*points_[i - 1], phase_, low)) /
        (Value(i) - Value(i - 1));
    const double by_line = 1 + slope * (Value(i + 1) - Value(i)) / Time(i);
    return std::max(by_power, std::min(by_line, Value(i + 1) / Value(i)));
  }

  bool Exceeds(std::size_t i, const char* low, const char* high, double factor) const {
    if (segments() < 2) return false;
    const double rise =
        Measured(*points_[i + 1], phase_, low) / Measured(*points_[i], phase_, high);
    return Matters(Time(i + 1) - Time(i), i + 1) && rise > factor * ExpectedRise(i, low, high);
  }

  // Point i's time, if it lay on the line between its neighbours.
  double Suggested(std::size_t i, const char* part = "median") const {
    const double before = Measured(*points_[i - 1], phase_, part);
    const double after = Measured(*points_[i + 1], phase_, part);
    return before * std::pow(after / before, LogWidth(i - 1) / (LogWidth(i - 1) + LogWidth(i)));
  }

  bool IsOff(std::size_t i, const char* low, const char* high, double factor) const {
    return Matters(std::abs(Time(i) - Suggested(i)), i) &&
           (Measured(*points_[i], phase_, low) > factor * Suggested(i, high) ||
            Measured(*points_[i], phase_, high) * factor < Suggested(i, low));
  }

  // Whether the slopes beyond point i's neighbours would carry the curve from one to the other, to
  // within half of what the point is off by. At a cliff or a knee they miss by all of that or more.
  bool IsSmoothWithout(std::size_t i) const {
    const auto carries = [&](std::size_t segment) {
      const double missed =
          std::log(Time(i + 1) / Time(i - 1)) - Exponent(segment) * (LogWidth(i - 1) + LogWidth(i));
      return std::abs(missed) < std::abs(std::log(Time(i) / Suggested(i))) / 2;
    };
    return segments() > 2 && (i < 2 || carries(i - 2)) && (i + 1 == segments() || carries(i + 1));
  }

  // Dispatch may jump about without costing a step anything.
  bool Matters(double us, std::size_t i) const {
    return phase_ != "dispatch" || us > kNegligible * Measured(*points_[i], "step");
  }

  double Value(std::size_t i) const { return Number(At(*points_[i], "value")); }
  std::string Label(std::size_t i) const { return Text(At(*points_[i], "value")); }
  double Time(std::size_t i) const { return Measured(*points_[i], phase_); }
  double LogWidth(std::size_t i) const { return std::log(Value(i + 1) / Value(i)); }
  double Exponent(std::size_t i) const { return std::log(Time(i + 1) / Time(i)) / LogWidth(i); }

  Points points_;
  const std::string& parameter_;
  std::string phase_;
};

std::string BestBatch(const Points& points) {
  const auto per_sample = [](const Json* point) { return Measured(*point, "sample"); };
  const Json* best = *std::ranges::min_element(points, {}, per_sample);
  if (std::isnan(per_sample(best))) return "";
  const Json* smallest = *std::ranges::find_if(points, [&](const Json* point) {
    return per_sample(point) <= kAsGoodAsBest * per_sample(best);
  });
  return absl::StrFormat(
      "The best batch size is %s, at %s a sample%s.", Text(At(*best, "value")),
      DurationText(per_sample(best)),
      smallest != best ? "; " + Text(At(*smallest, "value")) + " is within 5% of that" : "");
}

// What graphs gain, for the points grouped by the answer.
std::vector<std::string> Benefits(const std::string& parameter, const Json& points) {
  struct Group {
    const char* words;
    std::vector<std::string> values;
    double least = INFINITY;
    double most = 0;
  };
  std::array groups = {Group{"eager steps are launch-bound"}, Group{"a graph helps a little"},
                       Group{"a graph has no benefit beyond noise"}, Group{"a graph is slower"}};
  for (const Json& point : points) {
    const double speedup = Number(At(point, "speedup"));
    if (std::isnan(speedup)) continue;
    const bool helps = At(point, "break_even").is_number() && speedup >= 1 + kNegligible;
    const bool harms = speedup < 1 - kNegligible &&
                       Measured(point, "step", "low") > Measured(point, "eager_step", "high");
    Group& group = groups[helps ? (speedup < kLaunchBound ? 1 : 0) : (harms ? 3 : 2)];
    group.values.push_back(Text(At(point, "value")));
    group.least = std::min(group.least, speedup);
    group.most = std::max(group.most, speedup);
  }
  std::vector<std::string> sentences;
  for (const auto& [words, values, least, most] : groups) {
    if (values.empty()) continue;
    sentences.push_back(absl::StrFormat(
        "At %s %s, %s: the speed-up is %s%.2f.", parameter, absl::StrJoin(values, ", "), words,
        values.size() > 1 ? absl::StrFormat("%.2f to ", least) : "", most));
  }
  return sentences;
}

}  // namespace

std::vector<std::string> Diagnose(const std::string& parameter, const Json& all) {
  std::vector<std::string> findings;
  std::vector<std::string> failures;
  std::vector<std::string> noisy;
  Points points;
  for (const Json& point : all) {
    const std::string value = Text(At(point, "value"));
    if (point.contains("error")) {
      failures.push_back(absl::StrFormat("%s %s could not be run: %s.", parameter, value,
                                         Text(At(point, "error"))));
      continue;
    }
    if (!(Measured(point, "step", "high") <= (1 + kWideInterval) * Measured(point, "step"))) {
      noisy.push_back(value);
    }
    if (Number(At(point, "value")) > 0) points.push_back(&point);
  }
  std::ranges::sort(points, {}, [](const Json* point) { return Number(At(*point, "value")); });
  if (points.size() > 1) {
    // Without a graph, the one-off cost is the first call, where frameworks compile.
    const char* once = std::isnan(Measured(*points.front(), "capture")) ? "warmup" : "capture";
    std::vector<Curve> curves = {
        {points, parameter, "execute"}, {points, parameter, once}, {points, parameter, "dispatch"}};
    if (Measured(*points.back(), "step") > kMostlyBetween * Measured(*points.back(), "execute")) {
      curves.emplace_back(points, parameter, "step");
    }
    for (Curve& curve : curves) {
      std::ranges::move(curve.RemoveOutliers(), std::back_inserter(findings));
      for (std::size_t i = 0; i < curve.segments(); ++i) {
        if (curve.MayBeCliff(i)) findings.push_back(curve.Cliff(i));
      }
    }
    for (const Curve& curve : curves) findings.push_back(curve.Growth());
    if (parameter == "batch") findings.push_back(BestBatch(points));
  }
  std::ranges::move(Benefits(parameter, all), std::back_inserter(findings));
  findings.insert(findings.end(), failures.begin(), failures.end());
  if (!noisy.empty()) {
    findings.push_back(
        absl::StrFormat("This is unsure at %s %s, where noise leaves a step's time open by over "
                        "10%%. Quieten the machine, or raise the budget.",
                        parameter, absl::StrJoin(noisy, ", ")));
  }
  std::erase(findings, "");
  return findings;
}

}  // namespace stepgraph::internal

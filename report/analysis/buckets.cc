#include "stepgraph/internal/buckets.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "stepgraph/internal/text.h"

namespace stepgraph {
namespace {

struct Size {
  std::int64_t size;
  double steps = 0;
  double cost_us = 0;  // Of one step.
};

int MostVariedAxis(const Summary& summary) {
  std::vector<std::set<std::int64_t>> seen(Shape::kMaxRank);
  for (const KeySummary& key : summary.keys) {
    for (int axis = 0; axis < key.stats.shape.rank(); ++axis) {
      seen[axis].insert(key.stats.shape[axis]);
    }
  }
  return static_cast<int>(
      std::ranges::max_element(seen, {}, [](const auto& sizes) { return sizes.size(); }) -
      seen.begin());
}

// Between timed sizes the cost is interpolated; beyond them it is taken to grow in proportion.
double CostAt(std::int64_t size, const std::map<std::int64_t, double>& timed) {
  const auto above = timed.lower_bound(size);
  if (above == timed.begin()) return above->second;
  const auto below = std::prev(above);
  if (above == timed.end()) {
    return below->second * static_cast<double>(size) /
           static_cast<double>(std::max<std::int64_t>(below->first, 1));
  }
  return std::lerp(
      below->second, above->second,
      static_cast<double>(size - below->first) / static_cast<double>(above->first - below->first));
}

// Dynamic programming: best[n] is the cheapest way to serve the n smallest sizes, and each round
// allows one more bucket. A bucket costs a set-up, and its steps cost as much as its largest size.
void Choose(const std::vector<Size>& sizes, double setup_us, int most, BucketAdvice& advice) {
  struct Choice {
    double us = INFINITY;
    std::vector<std::int64_t> buckets;
  };
  std::vector<Choice> best(sizes.size() + 1);
  best[0].us = 0;
  for (int round = 0; round < std::min<int>(most, static_cast<int>(sizes.size())); ++round) {
    for (std::size_t end = sizes.size(); end > 0; --end) {
      double steps = 0;
      for (std::size_t begin = end; begin-- > 0;) {
        steps += sizes[begin].steps;
        const double us = best[begin].us + setup_us + steps * sizes[end - 1].cost_us;
        if (us >= best[end].us) continue;
        best[end] = {us, best[begin].buckets};
        best[end].buckets.push_back(sizes[end - 1].size);
      }
    }
  }
  advice.predicted_us = best.back().us;
  advice.buckets = best.back().buckets;
}

}  // namespace

std::optional<BucketAdvice> AdviseBuckets(const Summary& summary, int most) {
  BucketAdvice advice{.axis = MostVariedAxis(summary)};
  std::map<std::int64_t, double> steps;
  std::map<std::int64_t, double> timed;
  std::vector<double> setups;
  for (const KeySummary& key : summary.keys) {
    const KeyStats& stats = key.stats;
    if (stats.shape.rank() <= advice.axis) continue;
    steps[stats.shape[advice.axis]] += static_cast<double>(stats.replays + stats.eager_steps);
    // Keys come most used first, so a size gets the time of its most used key.
    if (const double us = key.usual().us[Phase::kExecute].median(); us > 0) {
      timed.try_emplace(stats.shape[advice.axis], us);
    }
    const double setup =
        stats.warmup_us.total() + stats.setup_us[Phase::kCapture] + stats.setup_us[Phase::kAudit];
    advice.measured_us += setup;
    if (stats.captures > 0) setups.push_back(setup);
  }
  if (most < 1 || timed.size() < 2 || setups.empty()) return std::nullopt;
  std::vector<Size> sizes;
  for (const auto& [size, count] : steps) {
    // A larger size is never taken to be cheaper: that would be noise.
    sizes.push_back(
        {size, count, std::max(CostAt(size, timed), sizes.empty() ? 0 : sizes.back().cost_us)});
    advice.measured_us += count * sizes.back().cost_us;
  }
  std::ranges::sort(setups);
  const double usual = setups[(setups.size() - 1) / 2];
  Choose(sizes, usual, most, advice);
  // The longest set-up also loaded libraries and kernels, which no choice of buckets would spare.
  advice.predicted_us += setups.back() - usual;
  return advice;
}

std::string BucketAdvice::ToString() const {
  const double gain = 100 * (1 - predicted_us / measured_us);
  return absl::StrFormat(
      "The best buckets for %s are %s. With them, setting up and executing would have taken %s "
      "instead of %s: %.0f%% %s.",
      axis == 0 ? "the batch" : absl::StrFormat("axis %d", axis), absl::StrJoin(buckets, ","),
      internal::DurationText(predicted_us), internal::DurationText(measured_us), std::abs(gain),
      gain >= 0 ? "less" : "more");
}

}  // namespace stepgraph

#include "patterns.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "causes.h"
#include "stepgraph/internal/estimate.h"
#include "stepgraph/internal/text.h"

namespace stepgraph::internal {
namespace {

constexpr double kShareThatMatters = 0.05;  // Of the wall time.
constexpr double kRegularGaps = 0.6;        // Of all gaps between stalls.
constexpr double kDriftThatMatters = 1.25;
constexpr std::size_t kFewestBlocks = 16;

std::optional<Drift> DriftOf(const Course& course, double weight_of_idle) {
  const auto blocks = course.full_blocks();
  if (blocks.size() < kFewestBlocks) return std::nullopt;
  const auto means = [&](std::span<const Course::Block> quarter) {
    std::vector<double> us;
    for (const Course::Block& block : quarter) {
      us.push_back((block.execute_us + weight_of_idle * block.between_us) /
                   static_cast<double>(course.steps_in_block()));
    }
    std::ranges::sort(us);
    return us;
  };
  const std::vector<double> early = means(blocks.first(blocks.size() / 4));
  const std::vector<double> late = means(blocks.last(blocks.size() / 4));
  // One block of each may be out of line, as the run's first often is.
  const bool apart = late[1] > early[early.size() - 2] || early[1] > late[late.size() - 2];
  return Drift{Estimate(early).median, Estimate(late).median, apart};
}

bool Matters(const std::optional<Drift>& drift) {
  return drift && drift->beyond_noise &&
         std::abs(std::log(drift->late_us / drift->early_us)) >= std::log(kDriftThatMatters);
}

std::string DescribeDrift(const KeySummary& key, bool name_key) {
  const std::optional<Drift> execute = DriftOfExecute(key.usual());
  const std::optional<Drift> step = DriftOfStep(key.usual());
  if (!execute || !step || (!Matters(execute) && !Matters(step))) return "";
  const Drift& drift = Matters(execute) ? *execute : *step;
  const bool slower = drift.late_us > drift.early_us;
  return absl::StrFormat(
      "Steps%s got %s over the run: %s went from %s in the first quarter to %s in the last.",
      name_key ? " of {" + key.stats.key + "}" : "", slower ? "slower" : "faster",
      Matters(execute) ? "execute" : "with the time between them, a step",
      DurationText(drift.early_us), DurationText(drift.late_us));
}

const char* PlaceOf(Cause cause) {
  constexpr std::array<const char*, kCauses> kPlaces = {"in the step itself",
                                                        "",
                                                        "",
                                                        "in its launch",
                                                        "",
                                                        "in staging its inputs",
                                                        "in copying its inputs",
                                                        "in your loop",
                                                        "after a wait for the device",
                                                        "in other work",
                                                        "in its update"};
  return kPlaces.at(static_cast<std::size_t>(cause));
}

std::string Ordinal(std::uint64_t number) {
  constexpr std::array kEndings = {"th", "st", "nd", "rd"};
  const bool plain = number % 10 > 3 || number % 100 / 10 == 1;
  return std::to_string(number) + kEndings.at(plain ? 0 : number % 10);
}

// The latest stalls in order, without the brief ones that any machine adds.
std::vector<Stalls::Stall> MainStalls(const Stalls& stalls) {
  std::vector<Stalls::Stall> kept(stalls.latest.begin(), stalls.latest.end());
  std::ranges::sort(kept, std::greater(), &Stalls::Stall::us);
  double left_us = 0;
  for (const Stalls::Stall& stall : kept) left_us += stall.us / 2;
  const auto middle = std::ranges::find_if(
      kept, [&](const Stalls::Stall& stall) { return (left_us -= stall.us) <= 0; });
  std::erase_if(kept, [least = middle->us / 3](const auto& stall) { return stall.us <= least; });
  std::ranges::sort(kept, {}, &Stalls::Stall::step);
  return kept;
}

// The number of steps from one stall to the next, or 0 if there is no usual one.
std::uint64_t PeriodOf(const std::vector<Stalls::Stall>& stalls) {
  std::map<std::uint64_t, double> gaps;
  for (std::size_t i = 1; i < stalls.size(); ++i) ++gaps[stalls[i].step - stalls[i - 1].step];
  for (const auto& [gap, times] : gaps) {
    if (times >= 2 && times >= kRegularGaps * static_cast<double>(stalls.size() - 1)) return gap;
  }
  return 0;
}

std::string DescribeStalls(const Stalls& all, Cause cause, double wall_us) {
  if (!(all.lost_us > kShareThatMatters * wall_us)) return "";
  const std::vector<Stalls::Stall> stalls = MainStalls(all);
  std::vector<double> lengths;
  lengths.reserve(stalls.size());
  for (const Stalls::Stall& stall : stalls) lengths.push_back(stall.us);
  const std::uint64_t period = PeriodOf(stalls);
  const std::string when = period > 0           ? "every " + Ordinal(period) + " step"
                           : stalls.size() == 1 ? absl::StrFormat("at step %d", stalls[0].step)
                                                : "at no fixed interval";
  return absl::StrFormat("Stalls take %s of the time: %s, %s, %s.", Percent(all.lost_us, wall_us),
                         when, DurationText(Estimate(lengths).median), PlaceOf(cause));
}

}  // namespace

std::optional<Drift> DriftOfExecute(const Timings& timings) {
  return DriftOf(timings.details.course, 0);
}
std::optional<Drift> DriftOfStep(const Timings& timings) {
  return DriftOf(timings.details.course, 1);
}

std::vector<std::string> DescribePatterns(const Summary& summary) {
  const double wall_us = summary.details.wall.total();
  std::vector<std::string> sentences;
  sentences.reserve(kCauses + summary.keys.size());
  for (std::size_t i = 0; i < kCauses; ++i) {
    sentences.push_back(DescribeStalls(summary.details.stalls[i], static_cast<Cause>(i), wall_us));
  }
  for (const KeySummary& key : summary.keys) {
    if (key.stats.details.wall.total() < kShareThatMatters * wall_us) continue;
    sentences.push_back(DescribeDrift(key, /*name_key=*/summary.keys.size() > 1));
  }
  std::erase(sentences, "");
  return sentences;
}

}  // namespace stepgraph::internal

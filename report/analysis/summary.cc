#include "stepgraph/report/summary.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <ranges>

#include "patterns.h"
#include "stepgraph/internal/estimate.h"
#include "stepgraph/internal/text.h"
#include "stepgraph/internal/verdict.h"
#include "updates.h"

namespace stepgraph {
namespace {

using internal::Counted;
using internal::DurationText;

constexpr std::size_t kKeysWithNotes = 4;

// Explains why a host timer around a step shows it as fast at first. Empty if it does not.
std::string ExplainFastStart(const Summary& summary) {
  constexpr double kMisleading = 2;  // Times longer than the call.
  if (summary.keys.empty()) return "";
  const Timings& timings = summary.keys.front().usual();
  const double execute = timings.us[Phase::kExecute].median();
  const double dispatch = timings.us[Phase::kDispatch].median();
  if (summary.details.host_timed) {
    if (!(execute > kMisleading * dispatch)) return "";
    return absl::StrFormat(
        "A call returns after %s, but its work is complete only after %s. To a timer that does not "
        "wait, the first steps therefore look fast, until the framework's queue is full or a "
        "result is read.",
        DurationText(dispatch), DurationText(execute));
  }
  // A loop that the device keeps up with blocks only by chance.
  if (summary.totals.first_wait_step == 0 || !(timings.us[Phase::kWait].median() > 0)) return "";
  std::string note = absl::StrFormat(
      "A call first blocked at step %d, with %s in flight, which is the limit. Until then calls "
      "only queued work and returned.",
      summary.totals.first_wait_step,
      Counted(static_cast<std::uint64_t>(summary.in_flight), "step"));
  if (std::isnan(execute + dispatch)) return note;
  return note + absl::StrFormat(
                    " A host timer around the call jumps there, as it begins to include the wait "
                    "for an earlier step: dispatch takes %s, and the device takes %s a step.",
                    DurationText(dispatch), DurationText(execute));
}

// Says so if a graph has run for long on the strength of the audit around its capture.
void NoteGraphComparedOnce(Summary& summary) {
  constexpr std::uint64_t kLongRun = 100;
  const auto ran_long = std::ranges::find_if(summary.keys, [](const KeySummary& key) {
    return key.stats.captures > 0 && key.stats.replays >= kLongRun * key.stats.captures;
  });
  if (ran_long == summary.keys.end()) return;
  summary.notes.push_back(absl::StrFormat(
      "The graph of {%s} ran %d times, and was compared with the code only once for each capture. "
      "A value that changed later, such as a decayed rate, may have stayed frozen. "
      "STEPGRAPH_CHECK=recurring compares again at growing intervals.",
      ran_long->stats.key, ran_long->stats.replays));
}

// Empty if every step was timed.
std::string DescribeSampling(const Ledger::Totals& totals) {
  if (totals.estimated_steps == 0) return "";
  return absl::StrFormat(
      "The device's times of %d of the %d steps are estimates, as time_every asks. So are its "
      "totals, the shares of the wall time, and any stalls or drift. Medians are of the timed "
      "steps.",
      totals.estimated_steps, totals.steps);
}

// Empty unless kernels were to be timed.
std::string DescribeKernelTimes(const Summary& summary) {
  const internal::RunDetails& run = summary.details;
  if (!run.why_no_kernel_times.empty())
    return "No times of kernels: " + run.why_no_kernel_times + ".";
  const auto setting = run.settings.find("time_kernels");
  if (setting == run.settings.end() || setting->second != "yes") return "";
  if (std::ranges::all_of(summary.keys, [](const KeySummary& key) {
        return key.stats.details.kernel_times.replays + key.stats.details.kernel_times.left_out ==
               0;
      })) {
    return "No times of kernels: they are taken in replays, and none was timed.";
  }
  return summary.device.backend == Backend::kCuda
             ? "The kernels' times are CUPTI's, which slows launches, so the steps' times are no "
               "benchmark."
             : "";
}

// A run's steps are not independent, as a machine's speed wanders. The spread of the medians of
// consecutive blocks shows how far.
std::map<Phase, double> Noise(const std::vector<const StepRecord*>& steps) {
  constexpr std::size_t kBlocks = 7;
  std::map<Phase, double> noise;
  if (steps.size() < 2 * kBlocks) return noise;
  for (const Phase phase : {Phase::kFeed, Phase::kDispatch, Phase::kExecute, Phase::kIdle}) {
    std::vector<std::vector<double>> blocks(kBlocks);
    for (std::size_t i = 0; i < steps.size(); ++i) {
      blocks[i * kBlocks / steps.size()].push_back(steps[i]->us[phase]);
    }
    std::vector<double> medians;
    medians.reserve(kBlocks);
    for (const std::vector<double>& block : blocks) {
      medians.push_back(internal::Estimate(block).median);
    }
    noise[phase] = internal::Estimate(medians).noise;
  }
  return noise;
}

void AddRecent(Summary& summary, const std::vector<StepRecord>& recent) {
  constexpr std::ptrdiff_t kTimelineSteps = 48;
  summary.timeline.assign(recent.begin(),
                          recent.begin() + std::min(kTimelineSteps, std::ssize(recent)));
  for (KeySummary& key : summary.keys) {
    const bool graph = &key.usual() == &key.stats.graph;
    std::vector<const StepRecord*> steps;
    for (const StepRecord& step : recent) {
      const bool usual = graph ? step.mode == StepMode::kReplay || step.mode == StepMode::kUpdate
                               : step.mode == StepMode::kEager;
      if (step.key_id == key.stats.id && usual) steps.push_back(&step);
    }
    key.noise = Noise(steps);
  }
}

}  // namespace

Summary Summarize(const Ledger& ledger) {
  Summary summary{.device = ledger.device(),
                  .in_flight = ledger.in_flight(),
                  .totals = ledger.totals(),
                  .events = {ledger.events().begin(), ledger.events().end()},
                  .details = ledger.details()};
  for (const KeyStats& stats : ledger.keys()) {
    summary.keys.push_back(internal::Judge(stats, summary));
  }
  std::ranges::stable_sort(summary.keys, std::greater(), [](const KeySummary& key) {
    return key.stats.replays + key.stats.eager_steps;
  });
  AddRecent(summary, ledger.Recent());
  internal::JudgeRun(summary);
  if (summary.verdict != Verdict::kUnknown) summary.notes = internal::DescribePatterns(summary);
  summary.notes.insert(
      summary.notes.end(),
      {DescribeSampling(summary.totals), ExplainFastStart(summary), DescribeKernelTimes(summary)});
  for (const KeySummary& key : summary.keys | std::views::take(kKeysWithNotes)) {
    summary.notes.push_back(internal::DescribeUpdates(key.stats));
  }
  std::erase(summary.notes, "");
  if (summary.totals.fallbacks > 0) {
    summary.notes.push_back(absl::StrFormat("%s ran eagerly, as the key cannot be replayed.",
                                            Counted(summary.totals.fallbacks, "step")));
  }
  if (summary.totals.evictions > 0) {
    summary.notes.push_back(absl::StrFormat("The cache dropped %s; STEPGRAPH_LOG=1 says why.",
                                            Counted(summary.totals.evictions, "graph")));
  }
  if (ledger.details().audit == Audit::kOnce) NoteGraphComparedOnce(summary);
  return summary;
}

}  // namespace stepgraph

#include "kernel_meter.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <utility>

namespace stepgraph::internal {
namespace {

constexpr std::uint64_t kMostTimedReplays = 500;
constexpr std::uint64_t kMostTimedSpans = 1'000'000;
constexpr std::size_t kReplaysInBatch = 32;
constexpr std::size_t kMostTracedRuns = 50'000;
constexpr std::string_view kStampKernel = "RegionStamp";

// The region of the kernels that begin after each number of stamps. On forked streams the stamps
// do not run in the order of their recording, and regions may overlap.
std::vector<std::string> RegionsAfterStamps(const Outputs& outputs,
                                            const std::vector<RegionTime>& times) {
  std::vector<std::pair<std::int64_t, std::size_t>> stamps;  // The time in ns, and the number.
  for (std::size_t i = 0; i < times.size(); ++i) {
    stamps.emplace_back(std::llround(times[i].begin_us * 1e3), outputs.regions[i].begin);
    if (outputs.regions[i].end == outputs.regions[i].begin) continue;  // Its body threw.
    stamps.emplace_back(std::llround((times[i].begin_us + times[i].us) * 1e3),
                        outputs.regions[i].end);
  }
  std::ranges::sort(stamps);
  std::vector<std::size_t> turn_of(outputs.stamps);
  for (std::size_t turn = 0; turn < stamps.size(); ++turn) turn_of[stamps[turn].second] = turn;

  std::vector<std::string> paths(outputs.stamps + 1);
  std::vector<std::size_t> last_end(paths.size());         // Of the region that ends each path.
  for (const Outputs::Region& region : outputs.regions) {  // An outer one comes first.
    for (std::size_t after = turn_of[region.begin] + 1; after <= turn_of[region.end]; ++after) {
      const bool nested = std::exchange(last_end[after], region.end) > region.end;
      absl::StrAppend(&paths[after],
                      paths[after].empty() ? ""
                      : nested             ? "/"
                                           : " or ",
                      region.name);
    }
  }
  return paths;
}

// Kernels are counted apart, as a copy may have several spans, which would hide a lost one.
bool IsWhole(const TimedLaunch& launch, const TimedNodes& nodes) {
  const auto is_kernel = [](const KernelSpan& span) {
    return span.name != "copy" && span.name != "fill";
  };
  return launch.spans.size() >= nodes.all &&
         std::cmp_greater_equal(std::ranges::count_if(launch.spans, is_kernel), nodes.kernels);
}

}  // namespace

KernelMeter::KernelMeter(const Stream& stream, const Options& options, StepLife& life)
    : stream_(stream), life_(life) {
  try {
    timer_.emplace(stream.device().impl().NewKernelTimer());
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kUnavailable || options.warnings_as_errors) throw;
    life.writer.details().why_no_kernel_times = error.what();
    static std::atomic<bool> said = false;  // The cause is the same for all caches.
    if (!said.exchange(true)) life.Note(CacheEvent::Kind::kWarning, "", error.what());
  }
}

bool KernelMeter::has_enough() const {
  return replays_ >= kMostTimedReplays || spans_ >= kMostTimedSpans;
}

void KernelMeter::Launch(const Compiled& compiled) {
  if (!timer_ || has_enough() || !life_.in_window_if_any()) {
    compiled.executable.Launch(stream_);
    return;
  }
  const std::uint64_t step = life_.timer.steps() + 1;
  // A call that failed after its launch was no step, and its number is used again.
  if (!unposted_.empty() && unposted_.back().step == step) {
    unposted_.back().account = nullptr;
    compiled.executable.Launch(stream_);
    return;
  }
  (*timer_)->Launch(compiled.executable.impl(), stream_.impl(), step);
  unposted_.push_back({step, compiled.account, compiled.outputs, compiled.timed_nodes});
  ++replays_;
  spans_ += compiled.timed_nodes.all;
}

void KernelMeter::Finished(const StepRecord& record) {
  if (finished_ == unposted_.size() || unposted_[finished_].step != record.step) return;
  Timed& timed = unposted_[finished_++];
  timed.start_us = record.launch_us + record.us[Phase::kQueue];
  timed.execute_us = record.us[Phase::kExecute];
  timed.regions = record.regions;
  if (finished_ == kReplaysInBatch || (has_enough() && finished_ == unposted_.size())) Post();
}

void KernelMeter::Post() {
  if (finished_ == 0 || !timer_) return;
  for (const TimedLaunch& launch : (*timer_)->Collect(unposted_[finished_ - 1].step)) {
    if (unposted_.front().account) Add(unposted_.front(), launch);
    unposted_.pop_front();
  }
  finished_ = 0;
  if (!has_enough() || !unposted_.empty()) return;
  stream_.Synchronize();  // Replays in flight still write to CUPTI's buffers.
  timer_.reset();
}

void KernelMeter::Stop() {
  Post();
  timer_.reset();
}

void KernelMeter::Add(const Timed& timed, const TimedLaunch& launch) {
  KernelTimes& times = timed.account->details.kernel_times;
  if (!IsWhole(launch, timed.nodes)) {
    ++times.left_out;
    return;
  }
  ++times.replays;
  times.execute_us += timed.execute_us;
  absl::flat_hash_map<std::pair<std::string, std::string>, std::size_t> places;
  for (const KernelTotal& total : times.kernels) {
    places.emplace(std::pair(total.name, total.region), places.size());
  }
  const std::vector<std::string> regions = RegionsAfterStamps(*timed.outputs, timed.regions);
  std::vector<KernelRun>& runs = life_.writer.details().kernel_runs;
  const bool traced = runs.empty() || runs.size() + launch.spans.size() <= kMostTracedRuns;
  std::size_t stamps = 0;
  for (const KernelSpan& span : launch.spans) {
    if (span.name == kStampKernel && stamps + 1 < regions.size()) {
      ++stamps;
      continue;
    }
    const auto [place, is_new] =
        places.emplace(std::pair(span.name, regions[stamps]), places.size());
    if (is_new) times.kernels.push_back({span.name, regions[stamps]});
    ++times.kernels[place->second].runs;
    times.kernels[place->second].us += span.us;
    if (traced) runs.push_back({timed.step, span.name, timed.start_us + span.begin_us, span.us});
  }
}

}  // namespace stepgraph::internal

#include "stepgraph/internal/ledger_writer.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <utility>

#include "stepgraph/internal/device_hold.h"
#include "stepgraph/internal/text.h"

namespace stepgraph::internal {
namespace {

constexpr std::size_t kMaxKeys = 256;
constexpr std::size_t kMaxEvents = 1024;

constexpr std::array kSetupPhases = {Phase::kCapture, Phase::kRecord, Phase::kInstantiate,
                                     Phase::kUpload, Phase::kAudit};
constexpr std::array kStepPhases = {Phase::kWait, Phase::kFeed,  Phase::kDispatch, Phase::kOther,
                                    Phase::kSync, Phase::kLoop,  Phase::kQueue,    Phase::kExecute,
                                    Phase::kIdle, Phase::kUpdate};

// Whether the phase is untypical because this step was a capture or an audit. Such a time counts in
// the totals, but not in the key's distribution.
bool Distorted(StepMode mode, Phase phase) {
  if (phase == Phase::kUpdate) return mode != StepMode::kUpdate;
  const bool gap = phase == Phase::kIdle || phase == Phase::kQueue || phase == Phase::kOther;
  return (mode == StepMode::kAudit && gap) ||
         (mode == StepMode::kCapture && (gap || phase == Phase::kDispatch));
}

void Merge(Timings& into, const Timings& from) {
  into.steps += from.steps;
  into.starved += from.starved;
  for (const Phase phase : kStepPhases) {
    into.us[phase].Merge(from.us[phase]);
    into.details.estimated_us[phase] += from.details.estimated_us[phase];
  }
}

// Adds one sample for each name: the sum of the step's regions of that name.
void PostRegions(Timings& timings, const std::vector<RegionTime>& regions) {
  constexpr std::size_t kMaxNames = 4096;
  absl::flat_hash_map<std::string_view, double> sums;
  for (const RegionTime& region : regions) sums[region.name] += region.us;
  for (auto& [name, us] : timings.regions) {
    if (const auto sum = sums.extract(name)) us.Add(sum.mapped());
  }
  for (const RegionTime& region : regions) {
    const auto sum = sums.extract(region.name);
    if (!sum || timings.regions.size() == kMaxNames) continue;
    timings.regions.emplace_back(region.name, Distribution()).second.Add(sum.mapped());
  }
}

std::map<std::string, std::string> SettingsOf(const Options& options) {
  constexpr std::array kModes = {"graph", "eager", "auto", "update"};
  constexpr std::array kAudits = {"off", "once", "always", "recurring"};
  return {{"mode", kModes.at(static_cast<std::size_t>(options.mode))},
          {"audit", kAudits.at(static_cast<std::size_t>(options.audit))},
          {"in_flight", std::to_string(options.in_flight)},
          {"max_graphs", std::to_string(options.max_graphs)},
          {"max_nodes", std::to_string(options.max_nodes)},
          {"max_graph_bytes",
           options.max_graph_bytes == 0 ? "none" : std::to_string(options.max_graph_bytes)},
          {"buckets", options.buckets.empty() ? "none" : absl::StrJoin(options.buckets, ",")},
          {"fall_back", YesOrNo(options.fall_back)},
          {"separate_temporaries", YesOrNo(options.separate_temporaries)},
          {"time_every", std::to_string(options.time_every)},
          {"time_regions", YesOrNo(options.time_regions)},
          {"time_kernels", YesOrNo(options.time_kernels)},
          {"time_copies", YesOrNo(options.time_copies)}};
}

void PrintToStandardError(std::string_view line) {
  absl::FPrintF(stderr, "stepgraph: %s\n", Printable(line));
}

}  // namespace

Race RaceOf(const KeyStats& stats) {
  const auto cost = [](const Timings& timings) {
    const auto median = [&](Phase phase) { return timings.us[phase].median(); };
    // The host and the device work side by side, so the slower sets the pace.
    return std::max(median(Phase::kExecute), median(Phase::kFeed) + median(Phase::kDispatch) +
                                                 std::fmax(0.0, median(Phase::kUpdate)));
  };
  return {cost(stats.graph), cost(stats.eager)};
}

LedgerWriter::LedgerWriter(const DeviceInfo& device, const Options& options)
    : recent_steps_(options.recent_steps),
      log_(options.log),
      print_(options.print ? options.print : PrintToStandardError) {
  ledger_.device_ = device;
  ledger_.in_flight_ = options.in_flight;
  ledger_.details_.audit = options.audit;
  ledger_.details_.name = options.name;
  ledger_.details_.settings = SettingsOf(options);
  ledger_.ring_.reserve(recent_steps_);
}

LedgerWriter::Account LedgerWriter::Open(const Key& key) {
  if (const auto found = accounts_.find(key.bytes()); found != accounts_.end()) {
    return found->second;
  }
  if (accounts_.size() >= kMaxKeys) FoldRarestKey();
  ledger_.keys_.push_back({.id = ++last_id_,
                           .key = key.ToString(),
                           .batch = key.batch,
                           .shape = key.FirstShape(),
                           .details = {.inputs = key.Inputs()}});
  // The ledger owns the statistics; the pointer only counts who refers to them.
  return accounts_[key.bytes()] = Account(&ledger_.keys_.back(), [](KeyStats* /*stats*/) {});
}

void LedgerWriter::Post(KeyStats& stats, const StepRecord& record, const Surroundings& around) {
  Ledger::Totals& totals = ledger_.totals_;
  const bool eager = RanEagerly(record.mode);
  ++totals.steps;
  ++(eager ? totals.eager_steps : totals.replays);
  ++(eager ? stats.eager_steps : stats.replays);
  if (totals.first_wait_step == 0 && record.us[Phase::kWait] > 0) {
    totals.first_wait_step = record.step;
  }
  if (record.mode != StepMode::kReplay) PostSetup(stats, record.us);
  if (record.mode == StepMode::kCapture) stats.first_launch_us += record.us[Phase::kDispatch];

  Timings& timings = eager ? stats.eager : stats.graph;
  const bool warm = record.mode != StepMode::kWarmup;
  timings.steps += warm ? 1 : 0;
  timings.starved += warm && record.starved ? 1 : 0;
  for (const Phase phase : kStepPhases) {
    const double us = record.us[phase];
    if (std::isnan(us)) continue;
    totals.us[phase] += us;
    if (warm && !Distorted(record.mode, phase)) timings.us[phase].Add(us);
  }
  if (warm && !record.regions.empty()) PostRegions(timings, record.regions);
  if (!std::isnan(record.us[Phase::kIdle])) {
    PostWallTime(stats, timings, record, around);
    timings.details.lead.Add(std::min(record.us[Phase::kIdle], record.us[Phase::kQueue]));
  }

  if (ledger_.ring_.size() < recent_steps_) {
    ledger_.ring_.push_back(record);
  } else if (recent_steps_ > 0) {
    ledger_.ring_[ledger_.oldest_] = record;
    if (++ledger_.oldest_ == recent_steps_) ledger_.oldest_ = 0;
  }
}

void LedgerWriter::PostEstimate(KeyStats& stats, StepRecord record, const DeviceTimes& times,
                                const Surroundings& around) {
  Timings& timings = RanEagerly(record.mode) ? stats.eager : stats.graph;
  ++ledger_.totals_.estimated_steps;
  record.starved = times.starved;
  for (const auto& [phase, us] : {std::pair(Phase::kQueue, times.queue_us),
                                  {Phase::kExecute, times.execute_us},
                                  {Phase::kIdle, times.idle_us}}) {
    if (!std::isnan(record.us[phase])) continue;
    record.us[phase] = us;
    ledger_.totals_.us[phase] += us;
    if (record.mode != StepMode::kWarmup && !Distorted(record.mode, phase)) {
      timings.details.estimated_us[phase] += us;
    }
  }
  PostWallTime(stats, timings, record, around);
}

void LedgerWriter::PostWallTime(KeyStats& stats, Timings& timings, const StepRecord& record,
                                const Surroundings& around) {
  const Shares shares = Attribute(record, around, stats, ledger_.details_);
  stats.details.wall += shares;
  ledger_.details_.wall += shares;
  const double between_us = record.us[Phase::kIdle] - shares[Cause::kCapture];
  if (record.mode != StepMode::kWarmup)
    timings.details.course.Add(record.us[Phase::kExecute], between_us);
  stall_finder_.Add(record, shares, between_us, timings, ledger_.details_);
}

void LedgerWriter::PostSetup(KeyStats& stats, const ByPhase<double>& us) {
  if (us[Phase::kWarmup] > 0) stats.warmup_us.Add(us[Phase::kWarmup]);
  ledger_.totals_.us[Phase::kWarmup] += us[Phase::kWarmup];
  for (const Phase phase : kSetupPhases) {
    stats.setup_us[phase] += us[phase];
    ledger_.totals_.us[phase] += us[phase];
  }
}

void LedgerWriter::CountCapture(KeyStats& stats, std::size_t nodes) {
  ++ledger_.totals_.captures;
  ++stats.captures;
  stats.nodes = nodes;
  for (const Phase phase : kStepPhases) stats.graph.us[phase].Reserve();
}

void LedgerWriter::NoteQueueUncertainty(double microseconds) {
  double& worst = ledger_.totals_.queue_uncertainty_us;
  worst = std::max(worst, microseconds);
}

void LedgerWriter::Note(CacheEvent event) {
  if (event.kind == CacheEvent::Kind::kEviction) ++ledger_.totals_.evictions;
  if (ledger_.events_.size() == kMaxEvents) ledger_.events_.pop_front();
  const CacheEvent& noted = ledger_.events_.emplace_back(std::move(event));
  if (log_ || noted.kind == CacheEvent::Kind::kWarning) {
    const std::string key = noted.key.empty() ? "" : " {" + noted.key + "}";
    const std::string& name = ledger_.details_.name;
    const DeviceHold::Pause pause;
    print_(absl::StrFormat("%s at step %d%s%s: %s", Name(noted.kind), noted.step,
                           name.empty() ? "" : " of " + name, key, noted.reason));
  }
}

void LedgerWriter::FoldRarestKey() {
  const auto rank = [](const auto& entry) {
    const KeyStats& stats = *entry.second;
    return std::tuple(entry.second.use_count() > 1, stats.replays + stats.eager_steps, stats.id);
  };
  const auto rarest = std::ranges::min_element(accounts_, {}, rank);
  if (rarest->second.use_count() > 1) return;  // Every account is still held.
  if (rare_ == nullptr) rare_ = &ledger_.keys_.emplace_back(KeyStats{.key = "(rare keys)"});
  const KeyStats* stats = rarest->second.get();
  rare_->captures += stats->captures;
  rare_->replays += stats->replays;
  rare_->eager_steps += stats->eager_steps;
  rare_->first_launch_us += stats->first_launch_us;
  rare_->details.wall += stats->details.wall;
  rare_->warmup_us.Merge(stats->warmup_us);
  for (const Phase phase : kSetupPhases) rare_->setup_us[phase] += stats->setup_us[phase];
  Merge(rare_->graph, stats->graph);
  Merge(rare_->eager, stats->eager);
  accounts_.erase(rarest);
  ledger_.keys_.remove_if([&](const KeyStats& each) { return &each == stats; });
}

}  // namespace stepgraph::internal

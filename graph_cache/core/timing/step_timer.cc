#include "stepgraph/internal/step_timer.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "stepgraph/internal/profiling.h"
#include "stepgraph/internal/ranks_impl.h"

namespace stepgraph::internal {
namespace {

constexpr int kAlignmentTries = 4;

void SumCapture(ByPhase<double>& us) {
  us[Phase::kCapture] = us[Phase::kRecord] + us[Phase::kInstantiate] + us[Phase::kUpload];
}

}  // namespace

StepTimer::StepTimer(Timeline& timeline, const Options& options, LedgerWriter& writer)
    : timeline_(timeline),
      writer_(writer),
      time_device_(options.time_device),
      ring_(Slots(options)) {
  for (Slot& slot : ring_) {
    slot.start = timeline.NewEvent(time_device_);
    slot.end = timeline.NewEvent(time_device_);
    while (time_device_ && options.time_copies && slot.copies.size() < 2) {
      slot.copies.push_back(timeline.NewEvent(true));
    }
  }
  AlignClocks();
  if (RanksImpl* ranks = options.ranks.impl()) {
    std::array<std::uint64_t, 1> nothing{};
    ranks->Combine(nothing, RanksImpl::By::kSum);
  }
  origin_us_ = left_us_ = timeline.NowMicroseconds();
}

void StepTimer::Begin() {
  mark_us_ = timeline_.NowMicroseconds();
  StepRecord& record = current().record = {.step = steps_ + 1, .begin_us = mark_us_ - origin_us_};
  record.us[Phase::kLoop] = std::max(0.0, mark_us_ - left_us_ - blocked_us_);
  if (After(current_) == oldest_) AwaitAndPostOldest();
}

void StepTimer::AfterLaunch() {
  if (!time_device_) return;
  timeline_.Record(*current().end);
  current().record.starved = oldest_ == current_ || Before(current_).end->Done();
}

void StepTimer::End(StepMode mode, const LedgerWriter::Account& account, std::int64_t batch,
                    EventImpl* done) {
  Slot& slot = current();
  if (done == nullptr && !time_device_) timeline_.Record(*slot.end);
  slot.done = done != nullptr ? done : slot.end.get();
  if (slot.account != account) slot.account = account;  // A copy costs two atomic operations.
  CloseRecord(mode, *account, batch);
  current_ = After(current_);
}

void StepTimer::EndOnHost(StepMode mode, KeyStats& stats, std::int64_t batch) {
  ByPhase<double>& us = current().record.us;
  const double launch_us = origin_us_ + current().record.launch_us;
  us[Phase::kIdle] = launch_us - left_us_;
  us[Phase::kExecute] = mark_us_ - launch_us;
  // A first call's wait belongs to the compilation, which some frameworks do in the background.
  if (mode == StepMode::kWarmup) {
    us[Phase::kWarmup] +=
        std::exchange(us[Phase::kDispatch], 0) + std::exchange(us[Phase::kSync], 0);
  }
  writer_.Post(stats, CloseRecord(mode, stats, batch));
}

void StepTimer::EndSetup(KeyStats& stats) {
  SumCapture(current().record.us);
  writer_.PostSetup(stats, current().record.us);
}

StepRecord& StepTimer::CloseRecord(StepMode mode, const KeyStats& stats, std::int64_t batch) {
  StepRecord& record = current().record;
  ++steps_;
  record.mode = mode;
  record.key_id = stats.id;
  record.batch = batch;
  SumCapture(record.us);
  Mark(Phase::kOther);
  left_us_ = mark_us_;
  blocked_us_ = 0;
  return record;
}

void StepTimer::PostFinished() {
  while (oldest_ != current_ && ring_[oldest_].done->Done()) PostOldest();
}

void StepTimer::PostAll() {
  while (oldest_ != current_) AwaitAndPostOldest();
}

void StepTimer::AwaitAndPostOldest() {
  if (EventImpl& done = *ring_[oldest_].done; !done.Done()) {
    const ProfilerRange range("wait");
    Mark(Phase::kOther);
    done.Synchronize();
    Mark(Phase::kWait);
  }
  PostOldest();
}

void StepTimer::PostOldest() {
  const std::size_t number = oldest_;
  Slot& slot = ring_[number];
  ByPhase<double>& us = slot.record.us;
  if (time_device_) {
    us[Phase::kIdle] = slot.start->MicrosecondsSince(*Before(number).end);
    us[Phase::kExecute] = slot.end->MicrosecondsSince(*slot.start);
    if (!slot.copies.empty()) {
      slot.record.copies_lead_us = slot.start->MicrosecondsSince(*slot.copies[0]);
      slot.record.copies_us = slot.copies[1]->MicrosecondsSince(*slot.copies[0]);
    }
    clocks_.Place(origin_us_ + slot.record.launch_us, us);
  } else {
    us[Phase::kIdle] = us[Phase::kExecute] = us[Phase::kQueue] =
        std::numeric_limits<double>::quiet_NaN();
  }
  oldest_ = After(number);
  if (add_details) add_details(slot.record, number);
  writer_.Post(*slot.account, slot.record);
  writer_.NoteQueueUncertainty(clocks_.uncertainty_us());
  if (on_step) on_step(slot.record, number);
}

// An event fires within the host's round trip to it. The event of the shortest trip takes the place
// of the previous step's end, from which the next step's idle time counts.
void StepTimer::AlignClocks() {
  double shortest = std::numeric_limits<double>::infinity();
  for (int i = 0; i < kAlignmentTries && time_device_; ++i) {
    const double before = timeline_.NowMicroseconds();
    timeline_.Record(*current().start);
    current().start->Synchronize();
    const double trip = timeline_.NowMicroseconds() - before;
    if (trip >= shortest) continue;
    shortest = trip;
    std::swap(Before(current_).end, current().start);
    clocks_.Align(before, trip);
  }
  left_us_ = timeline_.NowMicroseconds();
  blocked_us_ = 0;
}

void StepTimer::Await(EventImpl& event, std::uint64_t step) {
  const ProfilerRange range("sync");
  const double begin = timeline_.NowMicroseconds();
  event.Synchronize();
  const double blocked = timeline_.NowMicroseconds() - begin;
  blocked_us_ += blocked;
  for (std::size_t slot = oldest_; slot != current_; slot = After(slot)) {
    if (ring_[slot].record.step == step) ring_[slot].record.us[Phase::kSync] += blocked;
  }
}

void StepTimer::AwaitAll() {
  if (oldest_ != current_) Before(current_).end->Synchronize();
}

}  // namespace stepgraph::internal

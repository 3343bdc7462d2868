#include "runner.h"

#include <algorithm>
#include <array>
#include <utility>

#include "check/snapshot.h"
#include "stepgraph/internal/capture_gate.h"
#include "stepgraph/internal/require.h"

namespace stepgraph::internal {
namespace {

// After a failure, so that nothing queued still reads the slot that the next call will fill. A lost
// device is the more important news.
void Settle(const Stream& stream) {
  try {
    stream.Synchronize();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kDeviceLost) throw;
  }
}

}  // namespace

Runner::Busy::Busy(Runner& runner, const char* what) : busy_(runner.busy_) {
  if (ThisThreadIsCapturing()) {
    Fail(ErrorCode::kCapture,
         "%s was called while a step was being recorded. Call it between steps", what);
  }
  if (busy_.exchange(true, std::memory_order_acquire)) {
    Reject("%s was called from the step's own body or callback, or from two threads at once", what);
  }
}

std::shared_ptr<Runner> Runner::Create(const Stream& stream, const Options& options) {
  RefuseAllocationInCapture(std::source_location::current());
  return {new Runner(stream, options), Release()};
}

Runner::Runner(const Stream& stream, const Options& options)
    : stream_(stream),
      device_(stream.device().impl()),
      options_(options),
      ledger_writer_(device_.info, options),
      capturer_(stream, options, ledger_writer_, steps_),
      flights_(stream, options),
      window_(ProfileWindow::FromEnvironment()),
      origin_us_(Origin()),
      left_us_(origin_us_) {
  if (options.time_regions) regions_.emplace(stream, Flights::Slots(options));
  // All ranks would write the one file.
  if (window_ && !window_->for_profiler() && options.ranks.rank() > 0) window_.reset();
}

// Ranks start their ledgers together, so that their traces line up.
double Runner::Origin() const {
  if (RanksImpl* ranks = options_.ranks.impl()) {
    std::array<std::uint64_t, 1> nothing{};
    ranks->Combine(nothing, RanksImpl::By::kSum);
  }
  return Now();
}

Runner::~Runner() {
  if (!window_ || !window_->open()) return;
  try {
    on_step = nullptr;
    CloseWindow();
  } catch (const Error& error) {
    ledger_writer_.Note({steps_, CacheEvent::Kind::kWarning, "profile", error.what()});
  }
}

void Runner::Run(StepCall& work) {
  const Busy busy(*this, "Run");
  if (window_ && window_->ClaimAt(steps_ + 1)) OpenWindow();
  {
    std::optional<ProfilerRange> range;
    if (name_ranges_) range.emplace("step", steps_ + 1);
    if (regions_) {
      RegionTimer::Timed timed(*regions_, work);
      RunStep(timed);
    } else {
      RunStep(work);
    }
  }
  if (window_ && window_->EndsAt(steps_)) CloseWindow();
}

// A profiler ties regions to a graph's nodes only if it saw the graph being recorded.
void Runner::OpenWindow() {
  CollectAll();
  window_->Open();
  device_.SetProfiling(true);
  if (window_->for_profiler() && !capturer_.policy().strict()) {
    capturer_.policy().DropAll("the profiler must see it recorded");
  }
}

void Runner::CloseWindow() {
  CollectAll();
  device_.SetProfiling(false);
  window_->Close(ledger_writer_.ledger());
}

void Runner::RunStep(StepCall& work) {
  const double begin = Now();
  const double wait = flights_.full() ? MakeRoom() : 0;
  const std::size_t slot = flights_.next_slot();
  Flights::Flight& flight = flights_[slot];
  StepRecord& record = flight.record = {.step = steps_ + 1, .begin_us = begin - origin_us_};
  ByPhase<double>& us = record.us;
  us[Phase::kWait] = wait;
  us[Phase::kLoop] = std::max(0.0, begin - left_us_ - blocked_us_);

  const double lookup = Now();
  key_.Clear();
  record.batch = work.Describe(key_);
  double agreeing = 0;
  Capturer::Plan plan = Decide(agreeing);
  const double feed = Now();
  us[Phase::kDispatch] = feed - lookup - agreeing;
  std::optional<ProfilerRange> key_range;
  if (name_ranges_) key_range.emplace(key_.ToString().c_str());
  try {
    {
      const ProfilerRange range("feed");
      flights_.MarkCopies(0);
      work.Feed(slot);
      flights_.MarkCopies(1);
    }
    us[Phase::kFeed] = Now() - feed;
    if (plan.mode == StepMode::kCapture || plan.mode == StepMode::kAudit) {
      capturer_.Realise(plan, work, us);
    }
    Launch(plan, work, flight);
  } catch (...) {
    Settle(stream_);
    throw;
  }
  ++steps_;

  left_us_ = Now();
  blocked_us_ = 0;
  double other = left_us_ - begin;
  for (const Phase phase : {Phase::kWarmup, Phase::kCapture, Phase::kAudit, Phase::kWait,
                            Phase::kFeed, Phase::kDispatch}) {
    other -= us[phase];
  }
  us[Phase::kOther] = std::max(0.0, other);
}

// Time spent waiting for other ranks is no dispatch, and goes to `agreeing`.
Capturer::Plan Runner::Decide(double& agreeing) {
  compiled_ = nullptr;
  if (overridden == Override::kEager) return {};
  if (options_.ranks.impl() != nullptr) {
    const double begin = Now();
    Capturer::Plan plan = DecideTogether(/*ahead=*/false);
    agreeing = Now() - begin;
    return plan;
  }
  Capturer::Plan plan = capturer_.Decide(key_);
  if (overridden == Override::kAudit && plan.compiled != nullptr) plan.mode = StepMode::kAudit;
  return plan;
}

Capturer::Plan Runner::DecideTogether(bool ahead) {
  if (RanksImpl* ranks = options_.ranks.impl()) JoinKeys(*ranks, key_);
  Capturer::Plan plan = capturer_.Decide(key_, ahead);
  capturer_.Agree(plan, key_, ahead);
  return plan;
}

void Runner::Launch(Capturer::Plan& plan, StepCall& work, Flights::Flight& flight) {
  if (plan.compiled == nullptr) {
    flight.account = ledger_writer_.Open(key_);
  } else if (flight.account != plan.compiled->account) {
    flight.account = plan.compiled->account;
  }
  flight.record.mode = plan.mode;
  flight.record.key_id = flight.account->id;

  flights_.Start();
  flight.launch_us = Now();
  flight.record.launch_us = flight.launch_us - origin_us_;
  SharedOutputs fresh;
  std::optional<QueuedRange> execution;
  if (name_ranges_) execution.emplace(stream_.impl(), "execute", steps_ + 1);
  if (plan.compiled != nullptr) {
    const ProfilerRange range("replay");
    plan.compiled->executable.Launch(stream_);
  } else {
    fresh = RunEagerly(work, plan.mode == StepMode::kWarmup ? "warmup" : "eager");
  }
  flight.record.us[plan.mode == StepMode::kWarmup ? Phase::kWarmup : Phase::kDispatch] +=
      Now() - flight.launch_us;
  execution.reset();
  flights_.End();
  flights_.Push(
      work.Fetch(flights_.next_slot(), plan.compiled != nullptr ? plan.compiled->outputs : fresh));

  if (plan.compiled != nullptr) {
    compiled_ = plan.compiled;
    if (RanksImpl* ranks = options_.ranks.impl()) ranks->Supervise(stream_);
  } else if (plan.entry != nullptr) {
    capturer_.policy().Warmed(*plan.entry);
    if (plan.mode == StepMode::kEager) flight.account->eager_reason = plan.entry->eager_reason();
    if (plan.entry->state() == KeyState::kFailed) ledger_writer_.CountFallback();
  }
}

SharedOutputs Runner::RunEagerly(StepCall& work, const char* range) {
  const ProfilerRange profiled(range);
  SharedOutputs outputs;
  stream_.impl().Run([&] { outputs = work.Body(); });
  return outputs;
}

void Runner::Prepare(StepCall& work, const State& state) {
  const Busy busy(*this, "Prepare");
  if (regions_) {
    RegionTimer::Timed timed(*regions_, work);
    PrepareKey(timed, state);
  } else {
    PrepareKey(work, state);
  }
}

void Runner::PrepareKey(StepCall& work, const State& state) {
  CollectAll();
  compiled_ = nullptr;
  key_.Clear();
  work.Describe(key_);
  const Snapshot before(stream_, state);
  ByPhase<double> us;
  try {
    work.Feed(flights_.next_slot());
    Capturer::Plan plan = DecideTogether(/*ahead=*/true);
    if (plan.mode == StepMode::kWarmup ||
        (plan.mode == StepMode::kEager && options_.ranks.count() > 1)) {
      const double begin = Now();
      RunEagerly(work, "warmup");
      us[Phase::kWarmup] = Now() - begin;
      before.Restore();
      capturer_.policy().Warmed(*plan.entry);
      plan = capturer_.Decide(key_, /*ahead=*/true);
      capturer_.Agree(plan, key_, /*ahead=*/true);
    }
    if (plan.mode == StepMode::kCapture) capturer_.Realise(plan, work, us);
  } catch (...) {
    before.Restore();
    throw;
  }
  before.Restore();  // Recording runs the body's host code.
  ledger_writer_.PostSetup(*ledger_writer_.Open(key_), us);
  flights_.AlignClocks();
  left_us_ = Now();
}

void Runner::Invalidate() {
  const Busy busy(*this, "Invalidate");
  compiled_ = nullptr;
  capturer_.policy().Clear();
}

// Returns the time blocked.
double Runner::MakeRoom() {
  const Event& done = *flights_[flights_.oldest_slot()].done;
  double blocked = 0;
  if (!done.Done()) {
    const ProfilerRange range("wait");
    const double begin = Now();
    done.Synchronize();
    blocked = Now() - begin;
  }
  Collect();
  return blocked;
}

void Runner::Collect() {
  const std::size_t slot = flights_.oldest_slot();
  Flights::Flight& flight = flights_.Pop();
  if (regions_) flight.record.regions = regions_->Read(slot);
  ledger_writer_.Post(*flight.account, flight.record);
  ledger_writer_.NoteQueueUncertainty(flights_.queue_uncertainty_us());
  if (on_step) on_step(flight.record, slot);
}

void Runner::CollectAll() {
  while (!flights_.empty()) MakeRoom();
}

const Ledger& Runner::Poll() {
  // From a body or a callback, the ledger can be read as it stands.
  if (busy_ || ThisThreadIsCapturing()) return ledger_writer_.ledger();
  const Busy busy(*this, "ledger");
  while (!flights_.empty() && flights_[flights_.oldest_slot()].done->Done()) Collect();
  return ledger_writer_.ledger();
}

const Ledger& Runner::Drain() {
  const Busy busy(*this, "Drain");
  CollectAll();
  flights_.AlignClocks();
  left_us_ = Now();
  blocked_us_ = 0;
  return ledger_writer_.ledger();
}

void Runner::Await(const Event& event, std::uint64_t step, std::source_location where) {
  if (event.Done(where)) return;
  const ProfilerRange range("sync");
  const double begin = Now();
  event.Synchronize(where);
  const double blocked = Now() - begin;
  blocked_us_ += blocked;
  if (Flights::Flight* flight = flights_.Find(step)) flight->record.us[Phase::kSync] += blocked;
}

}  // namespace stepgraph::internal

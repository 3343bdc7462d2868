#include "stepgraph/internal/step_timer.h"

#include <limits>
#include <utility>

#include "stepgraph/engine/error.h"
#include "stepgraph/internal/backend.h"

namespace stepgraph::internal {

Flights::Flights(const Stream& stream, const Options& options)
    : stream_(stream), timed_(options.time_device) {
  const Event::Kind kind = timed_ ? Event::Kind::kTiming : Event::Kind::kOrdering;
  ring_.reserve(Slots(options));
  for (std::size_t i = 0; i < Slots(options); ++i) {
    ring_.push_back({Event(stream.device(), kind), Event(stream.device(), kind)});
    while (timed_ && options.time_copies && ring_.back().copies.size() < 2) {
      ring_.back().copies.emplace_back(stream.device(), kind);
    }
  }
  AlignClocks();
}

Flights::~Flights() {
  try {
    if (!empty()) EndBefore(next_slot()).Synchronize();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a lost device runs nothing more.
  }
}

Flights::Flight* Flights::Find(std::uint64_t step) {
  const std::uint64_t age = step - ring_[oldest_].record.step;
  return age < count_ ? &ring_[Wrap(oldest_ + age)] : nullptr;
}

void Flights::MarkCopies(std::size_t which) {
  if (std::vector<Event>& events = ring_[next_slot()].copies; !events.empty()) {
    stream_.Record(events[which]);
  }
}

void Flights::Start() {
  if (timed_) stream_.Record(ring_[next_slot()].start);
}

void Flights::End() {
  if (!timed_) return;
  const std::size_t slot = next_slot();
  stream_.Record(ring_[slot].end);
  ring_[slot].record.starved = empty() || EndBefore(slot).Done();
}

void Flights::Push(const Event* done) {
  Flight& flight = ring_[next_slot()];
  if (done == nullptr && !timed_) stream_.Record(flight.end);
  flight.done = done != nullptr ? done : &flight.end;
  ++count_;
}

Flights::Flight& Flights::Pop() {
  Flight& flight = ring_[oldest_];
  ByPhase<double>& us = flight.record.us;
  if (timed_) {
    us[Phase::kIdle] = flight.start.MicrosecondsSince(EndBefore(oldest_));
    us[Phase::kExecute] = flight.end.MicrosecondsSince(flight.start);
    if (!flight.copies.empty()) {
      flight.record.copies_lead_us = flight.start.MicrosecondsSince(flight.copies[0]);
      flight.record.copies_us = flight.copies[1].MicrosecondsSince(flight.copies[0]);
    }
    clocks_.Place(flight.launch_us, us);
  } else {
    us[Phase::kIdle] = us[Phase::kExecute] = us[Phase::kQueue] =
        std::numeric_limits<double>::quiet_NaN();
  }
  oldest_ = Wrap(oldest_ + 1);
  --count_;
  return flight;
}

void Flights::AlignClocks() {
  if (!timed_) return;
  DeviceImpl& device = stream_.device().impl();
  Event& anchor = EndBefore(oldest_);
  Event& probe = ring_[oldest_].start;
  double narrowest = std::numeric_limits<double>::infinity();
  for (int i = 0; i < ClockAlignment::kTries; ++i) {
    const double before = device.NowMicroseconds();
    stream_.Record(probe);
    probe.Synchronize();
    const double width = device.NowMicroseconds() - before;
    if (width >= narrowest) continue;
    narrowest = width;
    std::swap(anchor, probe);
    clocks_.Align(before, width);
  }
}

}  // namespace stepgraph::internal

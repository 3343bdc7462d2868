#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "stepgraph/engine/event.h"
#include "stepgraph/engine/stream.h"
#include "stepgraph/internal/clock_alignment.h"
#include "stepgraph/internal/ledger_writer.h"

namespace stepgraph::internal {

// The steps that are queued and not yet accounted for, and the events that time them. Each has a
// slot: a number below slots() that no other step in flight has.
class Flights {
 public:
  struct Flight {
    Event start;
    Event end;
    const Event* done = nullptr;  // `end`, or a later event if results are copied after it.
    StepRecord record;
    LedgerWriter::Account account;
    std::vector<Event> copies;  // Before and after the inputs' copies, if they are timed.
    double launch_us = 0;       // On the host's clock.
  };

  // One more than the steps in flight, as a step's idle time needs the end of the one before.
  static std::size_t Slots(const Options& options) {
    return static_cast<std::size_t>(options.in_flight) + 1;
  }

  Flights(const Stream& stream, const Options& options);
  Flights(const Flights&) = delete;
  Flights& operator=(const Flights&) = delete;
  // Waits for the steps, through their events: a borrowed stream may be gone.
  ~Flights();

  bool empty() const { return count_ == 0; }
  bool full() const { return count_ + 1 == ring_.size(); }
  std::size_t oldest_slot() const { return oldest_; }
  std::size_t next_slot() const { return Wrap(oldest_ + count_); }
  Flight& operator[](std::size_t slot) { return ring_[slot]; }
  Flight* Find(std::uint64_t step);

  // 0 before the next slot's inputs are copied, and 1 after.
  void MarkCopies(std::size_t which);
  // Brackets the next slot's work, and then counts it as in flight.
  void Start();
  void End();
  void Push(const Event* done);

  // Fills in the device's times of the oldest flight, which must be done, and frees its slot.
  Flight& Pop();

  // Ties the device's clock to the host's. It waits for the stream; nothing may be in flight.
  void AlignClocks();
  double queue_uncertainty_us() const { return clocks_.uncertainty_us(); }

 private:
  std::size_t Wrap(std::size_t slot) const {
    return slot < ring_.size() ? slot : slot - ring_.size();
  }
  Event& EndBefore(std::size_t slot) { return ring_[Wrap(slot + ring_.size() - 1)].end; }

  Stream stream_;
  bool timed_;
  std::vector<Flight> ring_;
  std::size_t oldest_ = 0;
  std::size_t count_ = 0;
  ClockAlignment clocks_;
};

}  // namespace stepgraph::internal

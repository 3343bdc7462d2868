#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "check/snapshot.h"
#include "outputs.h"
#include "run/runner.h"
#include "slot_ring.h"
#include "stepgraph/engine/error.h"
#include "stepgraph/graph_cache/result.h"

namespace stepgraph::internal {

// What a Result points to.
struct ResultState {
  Shape UnpaddedShape(const Outputs::Entry& entry) const {
    return entry.padded ? entry.shape.With(0, rows) : entry.shape;
  }
  void Wait(std::source_location where = std::source_location::current());
  // Gives up the pinned slot, whose copy must be done. After that, `data` never moves.
  void MoveToHeap();

  SharedOutputs outputs;
  std::int64_t rows = 0;
  const std::byte* data = nullptr;  // In a pinned slot, and later in `heap`.
  std::vector<std::byte> heap;
  const Event* pending = nullptr;  // Null once the data is known to be there.
  std::weak_ptr<Runner> runner;    // It counts the time that a Result blocks.
  std::uint64_t step = 0;
  std::optional<Error> failure;
};

// The pinned slots that outputs are copied to. A Result reads its slot until a later step needs it.
// If the user still holds the Result then, its bytes move to the heap, so the loop never waits.
class ResultRing {
 public:
  ResultRing(const Stream& stream, std::size_t slots);
  ResultRing(const ResultRing&) = delete;
  ResultRing& operator=(const ResultRing&) = delete;
  ~ResultRing();

  // Queues the copy, and returns the event that follows it. The slot's last copy must be done.
  const Event& Fetch(std::size_t slot, const void* device, const SharedOutputs& outputs,
                     std::int64_t rows, const std::shared_ptr<Runner>& runner, std::uint64_t step);

  const Event& event(std::size_t slot) const { return slots_[slot].copied; }
  Result result(std::size_t slot) const { return Result(slots_[slot].state); }
  // The slot's outputs, for the replay check. It waits for them.
  std::vector<Contents> Read(std::size_t slot) const;

 private:
  struct Slot {
    Event copied;
    std::shared_ptr<ResultState> state;
  };

  Stream stream_;
  SlotRing<PinnedBuffer> pinned_;
  std::vector<Slot> slots_;
};

}  // namespace stepgraph::internal

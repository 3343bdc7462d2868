#pragma once

#include <cstddef>
#include <vector>

#include "io/slot_ring.h"
#include "step_call.h"
#include "stepgraph/graph_cache/ledger.h"
#include "stepgraph/internal/arena.h"

namespace stepgraph::internal {

// Times regions with kernels that write the device's clock. Events inside a graph would be
// overwritten by the next replay; these stamps are copied out after each, like its outputs.
class RegionTimer {
 public:
  RegionTimer(const Stream& stream, std::size_t slots);

  // The same call, with its regions stamped and the stamps fetched.
  class TimedCall final : public StepCall {
   public:
    TimedCall(RegionTimer& timer, StepCall& call) : timer_(timer), call_(call) {}

    std::int64_t Describe(Key& key) override { return call_.Describe(key); }
    void Feed(std::size_t slot) override { call_.Feed(slot); }
    SharedOutputs Body() override;
    const Event* Fetch(std::size_t slot, const SharedOutputs& outputs) override;

   private:
    RegionTimer& timer_;
    StepCall& call_;
  };

  // The regions of the finished step in this slot.
  std::vector<RegionTime> Read(std::size_t slot) const;

  // Region calls these, from within a TimedCall's body.
  std::size_t Begin(const Stream& stream, const std::string& name);
  void End(const Stream& stream, std::size_t region);

 private:
  struct Slot {
    Event copied;
    SharedOutputs outputs;
    const std::int64_t* stamps = nullptr;
  };
  std::size_t Stamp(const Stream& stream);

  Stream stream_;
  StableMemory stamps_;
  SlotRing<PinnedBuffer> pinned_;
  std::vector<Slot> slots_;
  std::vector<Outputs::Region> regions_;
  std::size_t stamp_count_ = 0;
  std::size_t depth_ = 0;
};

}  // namespace stepgraph::internal

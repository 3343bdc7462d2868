#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "slot_ring.h"
#include "stepgraph/engine/live.h"
#include "stepgraph/graph_cache/input.h"
#include "stepgraph/graph_cache/options.h"
#include "stepgraph/internal/arena.h"
#include "stepgraph/internal/key.h"

namespace stepgraph::internal {

// Brings a Step's inputs to the device memory that its graphs read, which all keys share and which
// never moves. It holds, in order: a Header, scalars and small host arrays, which go up in one
// copy; large host arrays; and arrays that were already on the device. The key decides the offsets.
//
// Host data is first copied into the step's slot of a pinned ring, so the caller may reuse its own
// at once. Large arrays go on to a slot of a device ring, on a second stream, while the previous
// step executes. Only the step's own stream ever writes the memory that a graph reads.
class InputStager {
 public:
  struct Header {
    RandomPosition position;
    std::int64_t rows;
  };

  InputStager(const Stream& stream, const Options& options, std::size_t slots);

  // Checks and lays out the inputs, which must stay valid until the call of Run ends.
  void Describe(std::span<const Input> inputs, Key& key);
  void Feed(std::size_t slot, RandomPosition position);
  // Frees staging memory that has been outgrown. Nothing may be in flight.
  void Trim();

  std::int64_t rows() const { return rows_; }
  std::int64_t padded_rows() const { return padded_rows_; }
  bool pads() const { return !buckets_.empty(); }

  // Where things lie on the device, after Feed. Find throws if there is no such input.
  const Header* header() const { return reinterpret_cast<const Header*>(base_); }
  ArrayView Find(std::string_view name, bool scalar) const;

 private:
  enum class Route : std::uint8_t { kPacked, kLarge, kOnDevice };
  struct Placed {
    const Input* input;
    ArrayView padded;
    Route route;
    std::size_t offset;
  };

  void FindBatch(std::span<const Input> inputs);
  Placed Place(const Input& input) const;
  std::size_t LayOut(Route route, std::size_t offset);
  void SendLarge(std::size_t slot, const std::byte* pinned);
  void CopyOnDevice(const Placed& placed);

  Stream stream_;
  std::vector<std::int64_t> buckets_;
  StableMemory memory_;
  std::byte* base_ = nullptr;
  SlotRing<PinnedBuffer> pinned_;
  SlotRing<DeviceBuffer> arrivals_;
  std::optional<Stream> copy_stream_;
  Event handover_;

  std::vector<Placed> placed_;
  std::int64_t rows_ = 0;
  std::int64_t padded_rows_ = 0;
  std::size_t packed_end_ = 0;
  std::size_t large_end_ = 0;
  std::size_t end_ = 0;
};

}  // namespace stepgraph::internal

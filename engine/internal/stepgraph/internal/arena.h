#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "stepgraph/engine/device.h"
#include "stepgraph/engine/memory.h"

// A graph freezes addresses, so a step's memory must be in the same place on every call.
// StableMemory reserves a range of addresses once, and backs more of it on demand. An Arena owns
// one, and hands out parts of it as Blocks, where its OffsetAllocator places them. A Block is valid
// until it is destroyed or the call ends; the memory stays with the Arena, for replays to use.
namespace stepgraph::internal {

// Device memory that grows without moving, so graphs recorded earlier stay valid.
class StableMemory {
 public:
  explicit StableMemory(Device device);

  // Makes the first `bytes` usable, keeping their contents, and returns the base address.
  std::byte* Ensure(std::size_t bytes);
  std::size_t bytes() const { return bytes_; }

 private:
  class Range;
  Handle<Range> range_;
  std::size_t bytes_ = 0;
};

// Best-fit placement in an unbounded space. The same calls always give the same offsets.
class OffsetAllocator {
 public:
  std::size_t Allocate(std::size_t bytes);
  void Free(std::size_t offset, std::size_t bytes);

 private:
  void AddHole(std::size_t offset, std::size_t bytes);
  void RemoveHole(std::size_t offset, std::size_t bytes);

  std::map<std::size_t, std::size_t> holes_;                     // Offset to size.
  std::set<std::pair<std::size_t, std::size_t>> holes_by_size_;  // Size and offset.
  std::size_t end_ = 0;
};

// The temporaries of one call of a step. The same sequence of requests gets the same addresses on
// every call, and a freed block is reused at once, which is safe for work on a single stream.
class Arena : public std::enable_shared_from_this<Arena> {
 public:
  class Block {
   public:
    Block(std::shared_ptr<Arena> arena, std::byte* data, std::size_t offset, std::size_t bytes);
    Block(const Block&) = delete;
    Block& operator=(const Block&) = delete;
    ~Block();

    // Throws once the call that made the block is over.
    std::byte* data() const;

   private:
    std::shared_ptr<Arena> arena_;
    std::byte* data_;
    std::size_t offset_;
    std::size_t bytes_;
    std::uint64_t generation_;
  };

  // With `separate`, each block is an allocation of its own, so that sanitizers see overruns.
  Arena(Device device, bool separate);

  std::shared_ptr<Block> Allocate(std::size_t bytes);
  // Ends the life of every block.
  void Reset();

  // While work runs on several streams, stream order no longer protects a freed block.
  void SuspendReuse() { ++suspensions_; }
  void ResumeReuse();

  std::size_t peak_bytes() const { return peak_bytes_; }

 private:
  Device device_;
  bool separate_;
  StableMemory memory_;
  OffsetAllocator offsets_;
  std::map<std::pair<std::size_t, std::size_t>, DeviceBuffer> separate_blocks_;
  std::vector<std::pair<std::size_t, std::size_t>> freed_while_suspended_;
  int suspensions_ = 0;
  std::uint64_t generation_ = 0;  // Counts Resets. A Block from an earlier one is dead.
  std::size_t peak_bytes_ = 0;
};

}  // namespace stepgraph::internal

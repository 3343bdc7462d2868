#include "stepgraph/internal/arena.h"

#include <algorithm>
#include <iterator>

#include "stepgraph/internal/backend.h"
#include "stepgraph/internal/require.h"

namespace stepgraph::internal {

class StableMemory::Range final : public Resource {
 public:
  explicit Range(DeviceImpl& device) : device_(device), addresses_(device.Reserve()) {}

  ~Range() override {
    device_.SynchronizeQuietly();
    device_.owned.Remove(base());
    ++device_.frees;
  }

  std::size_t Grow(std::size_t bytes) {
    const std::size_t limit = device_.info.memory_bytes;
    // Linux would overcommit the CPU's memory, and kill the process when it came to use it.
    const std::size_t total = device_.owned.bytes() - backed_ + bytes;
    if (bytes > limit || (device_.info.backend == Backend::kCpu && total > limit)) {
      Fail(ErrorCode::kOutOfMemory, "out of memory: %d bytes are needed, and %s has %d",
           std::max(bytes, total), device_.info.name, limit);
    }
    // Growing by a fraction keeps the number of mappings logarithmic and the waste small.
    backed_ = addresses_->Grow(std::clamp(backed_ + backed_ / 16, bytes, limit));
    device_.owned.Set(base(), backed_, /*pinned=*/false);
    return backed_;
  }

  std::byte* base() const { return addresses_->base(); }

 private:
  DeviceImpl& device_;
  std::unique_ptr<AddressRange> addresses_;
  std::size_t backed_ = 0;
};

StableMemory::StableMemory(Device device) : range_(std::make_unique<Range>(device.impl())) {}

std::byte* StableMemory::Ensure(std::size_t bytes) {
  if (bytes > bytes_) bytes_ = range_->Grow(bytes);
  return range_->base();
}

std::size_t OffsetAllocator::Allocate(std::size_t bytes) {
  const auto fit = holes_by_size_.lower_bound({bytes, 0});
  if (fit == holes_by_size_.end()) return std::exchange(end_, end_ + bytes);
  const auto [size, offset] = *fit;
  RemoveHole(offset, size);
  if (size > bytes) AddHole(offset + bytes, size - bytes);
  return offset;
}

void OffsetAllocator::Free(std::size_t offset, std::size_t bytes) {
  if (const auto next = holes_.find(offset + bytes); next != holes_.end()) {
    bytes += next->second;
    RemoveHole(next->first, next->second);
  }
  if (const auto next = holes_.lower_bound(offset); next != holes_.begin()) {
    if (const auto [start, size] = *std::prev(next); start + size == offset) {
      RemoveHole(start, size);
      offset = start;
      bytes += size;
    }
  }
  if (offset + bytes == end_) {
    end_ = offset;
  } else {
    AddHole(offset, bytes);
  }
}

void OffsetAllocator::AddHole(std::size_t offset, std::size_t bytes) {
  holes_.emplace(offset, bytes);
  holes_by_size_.emplace(bytes, offset);
}

void OffsetAllocator::RemoveHole(std::size_t offset, std::size_t bytes) {
  holes_.erase(offset);
  holes_by_size_.erase({bytes, offset});
}

Arena::Block::Block(std::shared_ptr<Arena> arena, std::byte* data, std::size_t offset,
                    std::size_t bytes)
    : arena_(std::move(arena)),
      data_(data),
      offset_(offset),
      bytes_(bytes),
      generation_(arena_->generation_) {}

Arena::Block::~Block() {
  if (generation_ != arena_->generation_) return;
  if (arena_->suspensions_ > 0) {
    arena_->freed_while_suspended_.emplace_back(offset_, bytes_);
  } else {
    arena_->offsets_.Free(offset_, bytes_);
  }
}

std::byte* Arena::Block::data() const {
  Require(generation_ == arena_->generation_,
          "a temporary was used after the call of the step that made it, and its memory has been "
          "reused. Make it an output of the step, or copy it to memory made outside the step");
  return data_;
}

Arena::Arena(Device device, bool separate)
    : device_(device), separate_(separate), memory_(device) {}

std::shared_ptr<Arena::Block> Arena::Allocate(std::size_t bytes) {
  if (bytes > device_.info().memory_bytes) {
    Fail(ErrorCode::kOutOfMemory, "out of memory: a temporary needs %d bytes, and %s has %d", bytes,
         device_.info().name, device_.info().memory_bytes);
  }
  const std::size_t footprint = RoundUp(std::max<std::size_t>(bytes, 1), kAlignment);
  const std::size_t offset = offsets_.Allocate(footprint);
  std::byte* data = nullptr;
  try {
    // Separate blocks are kept by offset and size, so that later calls find the same addresses.
    data = separate_
               ? separate_blocks_.try_emplace({offset, bytes}, device_, bytes).first->second.data()
               : memory_.Ensure(offset + footprint) + offset;
  } catch (...) {
    offsets_.Free(offset, footprint);
    throw;
  }
  peak_bytes_ = std::max(peak_bytes_, offset + footprint);
  return std::make_shared<Block>(shared_from_this(), data, offset, footprint);
}

void Arena::Reset() {
  ++generation_;
  offsets_ = {};
  freed_while_suspended_.clear();
  suspensions_ = 0;
}

void Arena::ResumeReuse() {
  if (--suspensions_ > 0) return;
  for (const auto& [offset, bytes] : freed_while_suspended_) offsets_.Free(offset, bytes);
  freed_while_suspended_.clear();
}

}  // namespace stepgraph::internal

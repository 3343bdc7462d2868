#include "buffer_watch.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "graph_nodes.h"

namespace stepgraph::internal {
namespace {

constexpr std::size_t kForeignPerPoll = 16;

}  // namespace

BufferWatch::BufferWatch(DeviceImpl& device, std::span<const Node> nodes)
    : device_(&device), frees_(device.frees) {
  absl::flat_hash_map<std::uint64_t, const void*> ours;
  absl::flat_hash_map<std::uint64_t, const void*> foreign;
  GraphAllocations own;  // Each launch allocates and frees these, so they are not watched.
  for (const Node& node : nodes) {
    own.Note(node);
    // Watching a word that only looks like an address can cause a needless audit, and no more.
    for (const void* address : PossibleAddresses(node)) {
      if (own.Place(address).first != 0) continue;
      if (const std::uint64_t id = device.owned.Find(address).id) {
        ours.try_emplace(id, address);
      } else if (const std::uint64_t driver_id = device.AllocationId(address);
                 driver_id != 0 && !device.IsFromPool(address)) {
        foreign.try_emplace(driver_id, address);
      }
    }
  }
  for (const auto& [id, address] : ours) ours_.push_back({address, id});
  for (const auto& [id, address] : foreign) foreign_.push_back({address, id});
  std::ranges::sort(foreign_, {}, &Buffer::id);
}

BufferWatch::Status BufferWatch::Poll() {
  if (device_ == nullptr) return Status::kIntact;
  if (const std::uint64_t frees = device_->frees; frees != frees_) {
    for (const Buffer& buffer : ours_) {
      if (device_->owned.Find(buffer.address).id != buffer.id) return Status::kJustFreed;
    }
    frees_ = frees;
  }
  for (std::size_t asked = 0; asked < std::min(foreign_.size(), kForeignPerPoll); ++asked) {
    const Buffer& buffer = foreign_[next_];
    if (device_->AllocationId(buffer.address) != buffer.id) {
      return foreign_.size() <= kForeignPerPoll ? Status::kJustFreed : Status::kFreedEarlier;
    }
    if (++next_ == foreign_.size()) next_ = 0;
  }
  return Status::kIntact;
}

}  // namespace stepgraph::internal

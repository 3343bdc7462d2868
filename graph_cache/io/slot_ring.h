#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "stepgraph/engine/memory.h"
#include "stepgraph/internal/backend.h"

namespace stepgraph::internal {

// A PinnedBuffer or DeviceBuffer cut into equal slots, one for each step in flight.
template <typename Buffer>
class SlotRing {
 public:
  SlotRing(Device device, std::size_t slots) : device_(device), slots_(slots) {}

  // Memory handed out earlier stays valid when the ring grows: freeing it would wait for the
  // device.
  std::byte* Get(std::size_t slot, std::size_t bytes) {
    if (bytes > stride_ || buffers_.empty()) {
      const std::size_t stride =
          RoundUp(std::max({bytes, stride_ + stride_ / 2, kAlignment}), kAlignment);
      buffers_.emplace_back(device_, stride * slots_);
      stride_ = stride;
    }
    return buffers_.back().data() + slot * stride_;
  }

  // Frees what the ring has outgrown.
  void Trim() {
    if (buffers_.size() > 1) buffers_.erase(buffers_.begin(), buffers_.end() - 1);
  }

 private:
  Device device_;
  std::size_t slots_;
  std::size_t stride_ = 0;
  std::vector<Buffer> buffers_;
};

}  // namespace stepgraph::internal

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "stepgraph/internal/backend.h"

namespace stepgraph::internal {

// Notices when a buffer that a graph's kernels and copies point to has been freed.
class BufferWatch {
 public:
  enum class Status : std::uint8_t {
    kIntact,
    kJustFreed,     // Since the previous launch.
    kFreedEarlier,  // Perhaps several launches ago, and those used the freed memory.
  };

  BufferWatch() = default;
  BufferWatch(DeviceImpl& device, std::span<const Node> nodes);

  // Call it before each launch. Our own buffers are checked only after we have freed one. Any other
  // costs a driver call, so each poll checks the next 16 of those.
  Status Poll();

 private:
  struct Buffer {
    const void* address;
    std::uint64_t id;
  };

  DeviceImpl* device_ = nullptr;
  std::vector<Buffer> ours_;
  std::vector<Buffer> foreign_;
  std::uint64_t frees_ = 0;
  std::size_t next_ = 0;
};

}  // namespace stepgraph::internal

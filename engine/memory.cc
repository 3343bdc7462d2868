#include "stepgraph/engine/memory.h"

#include "stepgraph/internal/backend.h"
#include "stepgraph/internal/capture_gate.h"

namespace stepgraph::internal {

class Allocation final : public Resource {
 public:
  Allocation(DeviceImpl& device, std::size_t bytes, bool pinned)
      : device_(device), data_(device.Allocate(bytes, pinned)), pinned_(pinned) {
    device_.owned.Set(data_, bytes, pinned);
  }

  ~Allocation() override {
    device_.SynchronizeQuietly();  // cudaFree usually waits too, but does not promise to.
    device_.owned.Remove(data_);
    device_.Free(data_, pinned_);
    ++device_.frees;
  }

  void* data() const { return data_; }

 private:
  DeviceImpl& device_;
  void* data_;
  bool pinned_;
};

Buffer::Buffer(Device device, std::size_t bytes, bool pinned, std::source_location where)
    : bytes_(bytes) {
  RequireMayAllocate(where);
  if (bytes == 0) return;
  allocation_ = Handle(std::make_unique<Allocation>(device.impl(), bytes, pinned));
  data_ = allocation_->data();
}

Buffer& Buffer::operator=(Buffer&& other) noexcept {
  allocation_ = std::move(other.allocation_);
  data_ = std::exchange(other.data_, nullptr);
  bytes_ = std::exchange(other.bytes_, 0);
  return *this;
}

}  // namespace stepgraph::internal

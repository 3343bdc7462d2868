#pragma once

#include <cstddef>
#include <new>
#include <source_location>
#include <type_traits>
#include <utility>

#include "stepgraph/engine/device.h"
#include "stepgraph/engine/handle.h"

namespace stepgraph {

// Every allocation starts at a multiple of this.
inline constexpr std::size_t kAlignment = 256;

namespace internal {

class Allocation;

class Buffer {
 public:
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept;

  template <typename T = std::byte>
  T* data() const {
    return static_cast<T*>(data_);
  }
  std::size_t bytes() const { return bytes_; }

 protected:
  Buffer() = default;
  Buffer(Device device, std::size_t bytes, bool pinned, std::source_location where);
  ~Buffer() = default;

 private:
  Handle<Allocation> allocation_;
  void* data_ = nullptr;
  std::size_t bytes_ = 0;
};

}  // namespace internal

// Uninitialised device memory; if there is too little, or this thread is recording a step, making
// it throws. Destroying it first waits for the device, so queued work never sees it freed; a graph
// that uses it must not be launched afterwards.
class DeviceBuffer : public internal::Buffer {
 public:
  DeviceBuffer() = default;
  DeviceBuffer(Device device, std::size_t bytes,
               std::source_location where = std::source_location::current())
      : Buffer(device, bytes, /*pinned=*/false, where) {}
};

// Uninitialised host memory that streams can copy asynchronously. Freed as a DeviceBuffer is.
class PinnedBuffer : public internal::Buffer {
 public:
  PinnedBuffer() = default;
  PinnedBuffer(Device device, std::size_t bytes,
               std::source_location where = std::source_location::current())
      : Buffer(device, bytes, /*pinned=*/true, where) {}
};

// One value in pinned memory: the host end of a copy inside a graph. Each replay reads or writes it
// when it runs, so touch it only while no replay is in flight.
template <typename T>
  requires std::is_trivially_copyable_v<T>
class Pinned {
 public:
  explicit Pinned(Device device, const T& value = {}) : buffer_(device, sizeof(T)) {
    new (buffer_.data()) T(value);
  }

  T* get() const { return buffer_.data<T>(); }
  T& operator*() const { return *internal::Checked(get()); }
  T* operator->() const { return internal::Checked(get()); }

 private:
  PinnedBuffer buffer_;
};

}  // namespace stepgraph

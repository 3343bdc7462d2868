#pragma once

/// @file
/// Device memory and pinned host memory that are safe to free beside graphs.

#include <cstddef>
#include <new>
#include <source_location>
#include <type_traits>
#include <utility>

#include "stepgraph/engine/device.h"
#include "stepgraph/engine/handle.h"

namespace stepgraph {

/// Every allocation starts at a multiple of this.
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

/// Uninitialised device memory. `data<T>()` gives its address, and `bytes()` its size.
///
/// Destroying it first waits for the device, so queued work never sees it freed. A graph that uses
/// it must not be launched afterwards.
///
/// @code
/// const sg::DeviceBuffer weights(device, 1000 * sizeof(float));
/// stream.Zero(weights.data<float>(), weights.bytes());
/// @endcode
///
/// @throws Error kCapture if it is made while this thread records a step.
class DeviceBuffer : public internal::Buffer {
 public:
  /// Holds no memory.
  DeviceBuffer() = default;
  /// Allocates `bytes` on the device.
  DeviceBuffer(Device device, std::size_t bytes,
               std::source_location where = std::source_location::current())
      : Buffer(device, bytes, /*pinned=*/false, where) {}
};

/// Uninitialised host memory that streams can copy asynchronously. It is read and freed as a
/// DeviceBuffer is.
///
/// @code
/// const sg::PinnedBuffer batch(device, 1000 * sizeof(float));
/// stream.CopyToDevice(w, batch.data<float>(), batch.bytes());
/// @endcode
///
/// @throws Error kCapture if it is made while this thread records a step.
class PinnedBuffer : public internal::Buffer {
 public:
  /// Holds no memory.
  PinnedBuffer() = default;
  /// Allocates `bytes` that this device can copy.
  PinnedBuffer(Device device, std::size_t bytes,
               std::source_location where = std::source_location::current())
      : Buffer(device, bytes, /*pinned=*/true, where) {}
};

/// One value in pinned memory: the host end of a copy inside a graph. Each replay reads or writes
/// it when it runs, so touch it only while no replay is in flight.
///
/// @code
/// const sg::Pinned<float> first(device);
/// cache.Run(1, [&](const sg::Stream& on) { on.CopyToHost(first.get(), w, sizeof(float)); });
/// cache.Drain();
/// std::cout << *first << '\n';
/// @endcode
///
/// @throws Error kCapture if it is made while this thread records a step.
template <typename T>
  requires std::is_trivially_copyable_v<T>
class Pinned {
 public:
  /// Allocates it, and stores `value` there.
  explicit Pinned(Device device, const T& value = {}) : buffer_(device, sizeof(T)) {
    new (buffer_.data()) T(value);
  }

  /// Its address.
  T* get() const { return buffer_.data<T>(); }
  /// The value.
  T& operator*() const { return *internal::Checked(get()); }
  /// Its members.
  T* operator->() const { return internal::Checked(get()); }

 private:
  PinnedBuffer buffer_;
};

}  // namespace stepgraph

#pragma once

/// @file
/// A GPU, or the CPU in its place.

#include <cstddef>
#include <cstdint>
#include <source_location>
#include <string>

#include "stepgraph/engine/handle.h"

namespace stepgraph {

class Stream;

/// What runs a device's work.
///
/// @code
/// const bool is_gpu = device.backend() == sg::Backend::kCuda;
/// @endcode
enum class Backend : std::uint8_t {
  kCpu,   ///< Worker threads, under the same rules of capture as CUDA.
  kCuda,  ///< An NVIDIA GPU.
};

/// What a device is, as reports name it.
///
/// @code
/// std::cout << device.info().name << " has " << device.info().memory_bytes << " bytes\n";
/// @endcode
///
/// It throws nothing.
struct DeviceInfo {
  Backend backend = Backend::kCpu;  ///< The CPU or CUDA.
  int ordinal = 0;                  ///< CUDA's number for it.
  std::string name;                 ///< Such as "NVIDIA H100 80GB HBM3".
  std::size_t memory_bytes = 0;     ///< All of its memory, free or not.
  /// On CUDA only: 90 for sm_90.
  int compute_capability = 0;
  /// On CUDA only: the newest version that the driver supports, as 13000 for 13.0.
  int driver_version = 0;
  /// On CUDA only: the runtime's version, likewise.
  int runtime_version = 0;
};

/// A name for a device, from cpu::Open or cuda::Open. Devices live as long as the process, and any
/// thread may use them.
///
/// @code
/// const sg::Device cpu = sg::cpu::Open();
/// const sg::Stream loader = cpu.NewStream();
/// @endcode
///
/// @throws Error kCapture if Synchronize is called while this thread records a step.
class Device {
 public:
  /// @private
  explicit Device(internal::DeviceImpl& impl) : impl_(&impl) {}

  /// Its name, memory and versions.
  const DeviceInfo& info() const;
  /// The CPU or CUDA.
  Backend backend() const { return info().backend; }

  /// The stream that steps use unless given another, so that they are ordered among themselves. On
  /// CUDA it is a blocking stream: it is also ordered with the legacy default stream.
  const Stream& stream() const;
  /// A stream that is ordered with nothing else.
  Stream NewStream() const;

  /// Waits for all work on all of the device's streams, after any other thread's capture has ended.
  void Synchronize(std::source_location where = std::source_location::current()) const;

  /// Device and pinned memory that stepgraph's own objects hold now.
  std::size_t allocated_bytes() const;

  /// @private
  internal::DeviceImpl& impl() const { return *impl_; }
  /// Whether both name the same device.
  friend bool operator==(Device, Device) = default;

 private:
  internal::DeviceImpl* impl_;
};

}  // namespace stepgraph

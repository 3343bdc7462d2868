#pragma once

/// @file
/// Queues of device work.

#include <cstddef>
#include <memory>
#include <source_location>

#include "stepgraph/engine/device.h"
#include "stepgraph/engine/event.h"
#include "stepgraph/engine/function_ref.h"
#include "stepgraph/engine/graph.h"

struct CUstream_st;  // What a cudaStream_t points to.

namespace stepgraph {

/// For Stream::Capture.
///
/// @code
/// const sg::Stream side = device.NewStream();
/// side.Capture([&] { Train(side); }, {.guard_default_stream = false});
/// @endcode
///
/// It throws nothing.
struct CaptureOptions {
  /// Fail the capture if work goes to a default stream, where it would run once and be missing from
  /// the graph. Turn this off if another thread must use CUDA's legacy stream meanwhile; the
  /// captured stream must then be a non-blocking one.
  bool guard_default_stream = true;
};

/// An ordered queue of device work. Copies of a Stream name the same queue, which lives until the
/// last of them is gone. One thread at a time may queue work on it.
///
/// The copies and Zero return at once. Memory is read and written when the work runs, so host
/// memory must be pinned, and must be left alone until then. Write and Read wait instead.
///
/// @code
/// const sg::Stream side = device.NewStream();
/// sg::Event zeroed(device);
/// side.Zero(w, 1000 * sizeof(float));
/// side.Record(zeroed);
/// stream.Wait(zeroed);
/// @endcode
///
/// @throws Error kCapture if work cannot be recorded, or if the host waits during a recording; and
/// kInvalidArgument for an event that it cannot use, or a null callback.
class Stream {
 public:
  /// The device's own stream, so a Device may be passed wherever a Stream is wanted.
  Stream(Device device) : Stream(device.stream()) {}
  /// @private
  explicit Stream(std::unique_ptr<internal::StreamImpl> impl);

  /// Where its work runs.
  Device device() const;

  /// Queues a copy from pinned memory.
  void CopyToDevice(void* device, const void* pinned, std::size_t bytes) const;
  /// Queues a copy to pinned memory.
  void CopyToHost(void* pinned, const void* device, std::size_t bytes) const;
  /// Queues a copy within the device.
  void CopyOnDevice(void* to, const void* from, std::size_t bytes) const;
  /// Queues a fill with zeros.
  void Zero(void* device, std::size_t bytes) const;
  /// Runs `callback` on another thread when the stream gets there, and again on every replay if
  /// captured. It holds up later work, and must not use the device: stepgraph's own calls throw
  /// there. If it throws, waiting for the stream throws kDeviceLost from then on.
  void Call(void (*callback)(void*), void* data) const;

  /// Moves the event to this point of the stream, without waiting.
  void Record(Event& event) const;
  /// Orders later work after the event, without blocking the host. Under capture, waiting on a
  /// captured event forks this stream into the graph; the origin must wait for it in turn.
  void Wait(const Event& event) const;

  /// Blocks until the stream is idle.
  void Synchronize(std::source_location where = std::source_location::current()) const;
  /// Copies from any host memory, and blocks until the stream is idle.
  void Write(void* device, const void* host, std::size_t bytes,
             std::source_location where = std::source_location::current()) const;
  /// Copies to any host memory, and blocks until the stream is idle.
  void Read(void* host, const void* device, std::size_t bytes,
            std::source_location where = std::source_location::current()) const;

  /// Records what `body` queues here, without running it. The capture ends on every exit path. This
  /// thread may not wait for the device or allocate meanwhile; what it destroys is freed
  /// afterwards.
  Graph Capture(FunctionRef<void()> body, const CaptureOptions& options = {}) const;

  /// @private
  internal::StreamImpl& impl() const { return *impl_; }
  /// Whether both name the same queue.
  friend bool operator==(const Stream&, const Stream&) = default;

 private:
  internal::SharedHandle<internal::StreamImpl> impl_;
};

namespace cuda {

/// The stream's cudaStream_t. Throws if it is a CPU stream.
CUstream_st* Native(const Stream& stream);

}  // namespace cuda
}  // namespace stepgraph

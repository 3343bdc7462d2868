#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "stepgraph/engine/device.h"
#include "stepgraph/engine/function_ref.h"
#include "stepgraph/engine/stream.h"
#include "stepgraph/internal/kernel_timer.h"
#include "stepgraph/internal/node.h"
#include "stepgraph/internal/owned_memory.h"

// What a back end (cpu/ or cuda/) implements: memory, ordering and graphs, and no op.
//
// Each public class wraps one object of the back end: Stream a StreamImpl, Event an EventImpl, and
// so on. The public class enforces the rules that are the same everywhere, and fills in the
// object's data members, such as `origin`. The virtual functions only do the work.
//
// A DeviceImpl lives as long as the process. The others are Resources, deleted through the capture
// gate (capture_gate.h). Copies of a Stream share their object, and every other has one owner. A
// graph and its executables keep the stream that recorded them alive, but no buffer that they use.
namespace stepgraph::internal {

class EventImpl : public Resource {
 public:
  virtual bool Done() = 0;
  virtual void Synchronize() = 0;
  virtual double MicrosecondsSince(EventImpl& start) = 0;

  DeviceImpl* device = nullptr;
  bool timing = false;
  bool recorded = false;
};

class GraphImpl;

class ExecutableImpl : public Resource {
 public:
  virtual void Upload(StreamImpl& stream) = 0;
  virtual void Launch(StreamImpl& stream) = 0;
  // Makes later launches run `graph`, or returns false and changes nothing. The two must have the
  // same kernels and cluster dimensions, as CUDA accepts other clusters and then computes garbage.
  virtual bool Update(GraphImpl& graph) = 0;

  std::optional<Stream> origin;  // The stream that recorded it, whose `workspace` it may use.
  std::size_t bytes = 0;         // The device's memory that it takes. The back end knows by Upload.
};

class GraphImpl : public Resource {
 public:
  virtual std::size_t node_count() = 0;
  // In an order in which they could run, and the same order for equal recordings.
  virtual std::vector<Node> Nodes() = 0;
  // The same, but quicker: kernels may lack names and arguments, and differ only in `overload`.
  virtual std::vector<Node> Outline() { return Nodes(); }
  virtual std::unique_ptr<ExecutableImpl> Instantiate() = 0;

  std::optional<Stream> origin;
  std::vector<Node> library_calls;          // Those that NoteLibraryCall was told of.
  bool has_work_of_another_thread = false;  // As far as stepgraph saw it queued.
};

// Adds a call to a vendor's library, with the arguments that we passed, to this thread's capture.
// The audit compares that call, since the library's kernels have opaque arguments with stray bytes.
void NoteLibraryCall(Node call);

// A capture that has begun. However it ends, or if it is only destroyed, no stream is left
// capturing.
class CaptureImpl {
 public:
  virtual ~CaptureImpl() = default;
  // `thrown` is the std::exception that the recorded code threw, if any. This then throws it again,
  // or an Error that gives its cause.
  virtual std::unique_ptr<GraphImpl> End(const std::exception_ptr& thrown) = 0;
};

// The time during which the user's code queues work on a stream, for it to run.
class EagerImpl {
 public:
  virtual ~EagerImpl() = default;
  // Throws if that code left an error behind.
  virtual void End() = 0;
};

enum class Direction : std::uint8_t { kToDevice, kToHost, kOnDevice };

class StreamImpl : public Resource {
 public:
  explicit StreamImpl(DeviceImpl& owner) : device(owner) {}

  virtual void Copy(void* to, const void* from, std::size_t bytes, Direction direction) = 0;
  virtual void Zero(void* device, std::size_t bytes) = 0;
  virtual void Call(void (*callback)(void*), void* data) = 0;
  // Queues a kernel named RegionStamp, which writes the device's clock to device memory.
  virtual void Stamp(std::int64_t* nanoseconds) = 0;
  // Opens and closes a profiler's range where the work runs. A GPU needs none, since Nsight ties
  // its work to the range that launched it. A range is no node of a graph.
  virtual void BeginRange(const char* /*name*/, std::uint64_t /*number*/) {}
  virtual void EndRange() noexcept {}
  virtual void Record(EventImpl& event) = 0;
  virtual void Wait(EventImpl& event) = 0;
  virtual void Synchronize() = 0;

  // Throws if the user has begun a capture here, which would swallow whatever we queue.
  virtual void RefuseUsersCapture() {}
  // Null if the back end has nothing to check afterwards.
  virtual std::unique_ptr<EagerImpl> BeginEager() { return nullptr; }
  virtual std::unique_ptr<CaptureImpl> BeginCapture(const CaptureOptions& options) = 0;

  virtual CUstream_st* native() const { return nullptr; }

  DeviceImpl& device;
  // Memory for the math library's calls on this stream, which graphs recorded here point to.
  std::shared_ptr<void> workspace;

  // See stream_use.h.
  std::atomic<int> users = 0;
  std::atomic<std::thread::id> recorder;
  std::atomic<bool> recorded_from_another_thread = false;
};

// Addresses set aside so that memory can be added without anything moving.
class AddressRange : public Resource {
 public:
  virtual std::byte* base() const = 0;
  // Backs at least the first `bytes` with memory, and returns how many are backed. It is safe
  // during a capture.
  virtual std::size_t Grow(std::size_t bytes) = 0;
};

class DeviceImpl {
 public:
  virtual ~DeviceImpl() = default;

  virtual std::unique_ptr<StreamImpl> NewStream(bool blocking) = 0;
  virtual std::unique_ptr<EventImpl> NewEvent(bool timing) = 0;
  virtual std::unique_ptr<AddressRange> Reserve() = 0;
  // Throws kUnavailable, with the cause and the remedy, if this process cannot time kernels.
  virtual std::unique_ptr<KernelTimer> NewKernelTimer() = 0;
  virtual void* Allocate(std::size_t bytes, bool pinned) = 0;
  virtual void Free(void* memory, bool pinned) noexcept = 0;
  virtual void Synchronize() = 0;
  // The driver's number, never reused, for the allocation that holds `address` now; 0 if unknown.
  virtual std::uint64_t AllocationId(const void* /*address*/) { return 0; }
  // Whether the address lies in pinned host memory, ours or the user's.
  virtual bool IsPinned(const void* address) { return owned.Find(address).pinned; }
  // Whether the memory came from cudaMallocAsync. Once that is freed, CUDA forbids asking about it.
  virtual bool IsFromPool(const void* /*address*/) { return false; }

  // The host's clock. It belongs to the back end so that a simulated device can bring its own.
  virtual double NowMicroseconds() = 0;
  virtual void SetProfiling(bool /*on*/) {}

  // For destructors. It ignores errors, since a failed device has no work left to wait for.
  void SynchronizeQuietly() noexcept;

  DeviceInfo info;
  int multiprocessors = 0;  // Of a GPU.
  OwnedMemory owned;
  std::atomic<std::uint64_t> frees = 0;  // While it stays the same, nothing has left `owned`.
  std::once_flag stream_created;
  std::optional<Stream> stream;
};

constexpr std::size_t RoundUp(std::size_t value, std::size_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

}  // namespace stepgraph::internal

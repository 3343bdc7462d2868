// The runtime's calls that allocate, copy and fill.

#include <cstring>
#include <vector>

#include "machine.h"
#include "memory.h"
#include "streams.h"

using namespace cuda_sim;

namespace {

// Pageable memory is the program's own affair; the rest must be allocated when it is touched.
bool IsValid(const void* address, Space space, std::size_t bytes) {
  return space == Space::kPageable ? address != nullptr : TheMemory().Covers(address, bytes);
}

double RunCopy(void* to, Space to_space, const void* from, Space from_space, std::size_t bytes) {
  if (IsValid(to, to_space, bytes) && IsValid(from, from_space, bytes)) {
    std::memmove(to, from, bytes);
  } else {
    RaiseFault("a copy ran past its allocation, or after it was freed");
  }
  return TheMachine().options.work_us;
}

void SubmitCopy(CUstream_st& stream, void* to, const void* from, std::size_t bytes,
                cudaMemcpyKind kind) {
  if (bytes == 0) return;
  const Space to_space = TheMemory().SpaceOf(to);
  const Space from_space = TheMemory().SpaceOf(from);
  const auto actual = static_cast<cudaMemcpyKind>((to_space == Space::kDevice ? 1 : 0) +
                                                  (from_space == Space::kDevice ? 2 : 0));
  Expect(to != nullptr && from != nullptr && (kind == actual || kind == cudaMemcpyDefault));

  if (!stream.capture && from_space == Space::kPageable && to_space == Space::kDevice) {
    const char* source = static_cast<const char*>(from);
    Enqueue(stream, [=, staged = std::vector<char>(source, source + bytes)] {
      return RunCopy(to, to_space, staged.data(), from_space, bytes);
    });
    return;
  }
  cudaMemcpy3DParms copy{};
  copy.srcPtr.ptr = const_cast<void*>(from);
  copy.dstPtr.ptr = to;
  copy.extent = {bytes, 1, 1};
  copy.kind = kind;
  Submit(stream, {[=] { return RunCopy(to, to_space, from, from_space, bytes); }, copy});
  if (!stream.capture && (to_space == Space::kPageable || actual == cudaMemcpyHostToHost)) {
    Finish(stream);
  }
}

void SubmitFill(CUstream_st& stream, void* to, int value, std::size_t bytes) {
  if (bytes == 0) return;
  Expect(TheMemory().SpaceOf(to) != Space::kPageable);
  const auto fill = [=] {
    if (TheMemory().Covers(to, bytes)) {
      std::memset(to, value, bytes);
    } else {
      RaiseFault("a fill ran past its allocation, or after it was freed");
    }
    return TheMachine().options.work_us;
  };
  Submit(stream, {fill, cudaMemsetParams{to, bytes, static_cast<unsigned>(value), 1, bytes, 1}});
}

// Allocating or freeing in stream order, where an error can only be a fault.
auto InStreamOrder(const char* failure, auto action) {
  return [=] {
    try {
      action();
    } catch (const Refusal&) {
      RaiseFault(failure);
    }
    return 0.0;
  };
}

}  // namespace

cudaError_t cudaMalloc(void** address, size_t bytes) {
  return Call(__func__, [&] {
    UnsafeCall();
    void* taken = bytes > 0 ? TheMemory().TakeAddress(bytes) : nullptr;
    if (taken != nullptr) TheMemory().Commit(taken, bytes);
    *address = taken;
  });
}

// The real one usually waits for the device, but does not promise to.
cudaError_t cudaFree(void* address) {
  return Call(__func__, [&] {
    UnsafeCall();
    if (address != nullptr) TheMemory().Free(address);
  });
}

cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  return Call(__func__, [&] {
    UnsafeCall();
    *address = TheMemory().AllocatePinned(bytes);
  });
}

cudaError_t cudaMallocHost(void** address, size_t bytes) {
  return cudaHostAlloc(address, bytes, 0);
}

cudaError_t cudaFreeHost(void* address) {
  return Call(__func__, [&] {
    UnsafeCall();
    if (address != nullptr) TheMemory().FreePinned(address);
  });
}

cudaError_t cudaMallocAsync(void** address, size_t bytes, cudaStream_t stream) {
  return Call(__func__, [&] {
    void* taken = TheMemory().TakeAddress(bytes);
    Submit(Resolve(stream),
           {InStreamOrder("cudaMallocAsync ran out of memory, or ran again without a free",
                          [=] { TheMemory().Commit(taken, bytes); }),
            GraphAllocation{taken, bytes}});
    *address = taken;
  });
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) {
  return Call(__func__, [&] {
    Submit(Resolve(stream), {InStreamOrder("cudaFreeAsync freed what was not allocated",
                                           [=] { TheMemory().Free(address); }),
                             GraphFree{address}});
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return Call(__func__, [&] { SubmitCopy(Resolve(stream), to, from, bytes, kind); });
}

// It returns early where it may: from pageable memory to the device, and within the device.
cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return Call(__func__, [&] {
    CUstream_st& stream = Resolve(cudaStreamLegacy);
    SubmitCopy(stream, to, from, bytes, kind);
    if (TheMemory().SpaceOf(to) != Space::kDevice || TheMemory().SpaceOf(from) == Space::kPinned) {
      Finish(stream);
    }
  });
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return Call(__func__, [&] { SubmitFill(Resolve(stream), to, value, bytes); });
}

cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return Call(__func__, [&] { SubmitFill(Resolve(cudaStreamLegacy), to, value, bytes); });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  return Call(__func__, [&] {
    *attributes = {};
    if (TheMemory().IdOf(address) == 0) return;
    const bool on_device = TheMemory().SpaceOf(address) == Space::kDevice;
    attributes->type = on_device ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
  });
}

// The runtime's calls that allocate, copy and fill.

#include <algorithm>
#include <cstring>
#include <vector>

#include "cuda_sim/rules/machine.h"
#include "cuda_sim/rules/memory.h"
#include "cuda_sim/rules/streams.h"

using namespace cuda_sim;

namespace {

std::set<void*>& Managed() {
  static auto* const managed = new std::set<void*>;
  return *managed;
}

// Pageable memory cannot be checked. Any other must still be allocated when it is touched.
bool IsValid(const void* address, Space space, std::size_t bytes) {
  return space == Space::kPageable ? address != nullptr : TheMemory().Covers(address, bytes);
}

// A copy of one row or of many, with its position worked into its addresses.
struct Copy {
  explicit Copy(const cudaMemcpy3DParms& given)
      : to(Start(given.dstPtr, given.dstPos)),
        from(Start(given.srcPtr, given.srcPos)),
        extent(given.extent),
        to_space(TheMemory().SpaceOf(to.ptr)),
        from_space(TheMemory().SpaceOf(from.ptr)) {}

  static char* Row(const cudaPitchedPtr& memory, std::size_t y, std::size_t z) {
    return static_cast<char*>(memory.ptr) + (z * memory.ysize + y) * memory.pitch;
  }
  static cudaPitchedPtr Start(cudaPitchedPtr memory, cudaPos at) {
    memory.ptr = Row(memory, at.y, at.z) + at.x;
    return memory;
  }

  double Run() const {
    const bool moves =
        TheMachine().options.hostile || to_space != Space::kDevice || from_space != Space::kDevice;
    for (std::size_t row = 0; row < extent.height * extent.depth; ++row) {
      char* target = Row(to, row % extent.height, row / extent.height);
      const char* source = Row(from, row % extent.height, row / extent.height);
      if (!IsValid(target, to_space, extent.width) || !IsValid(source, from_space, extent.width)) {
        RaiseFault("a copy ran past its allocation, or after it was freed");
        break;
      }
      if (TheMachine().reads_zeros &&
          (from_space == Space::kDevice || to_space == Space::kDevice)) {
        if (to_space != Space::kDevice) std::memset(target, 0, extent.width);
      } else if (moves) {
        std::memmove(target, source, extent.width);
      }
    }
    return TheMachine().options.work_us;
  }

  cudaPitchedPtr to, from;
  cudaExtent extent;
  Space to_space, from_space;
};

cudaMemcpy3DParms Rows(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                       std::size_t width, std::size_t height, cudaMemcpyKind kind) {
  return {.srcPtr = {const_cast<void*>(from), from_pitch, width, height},
          .dstPtr = {to, to_pitch, width, height},
          .extent = {width, height, 1},
          .kind = kind};
}

void SubmitCopy(CUstream_st& stream, const cudaMemcpy3DParms& given) {
  const auto [width, height, depth] = given.extent;
  if (width * height * depth == 0) return;
  if (given.srcArray != nullptr || given.dstArray != nullptr) Die("CUDA arrays are not simulated");
  Expect(given.dstPtr.ptr != nullptr && given.srcPtr.ptr != nullptr);
  Copy copy(given);
  // cudaMemcpyKind has bit 0 for a copy to the device, and bit 1 for one from it.
  const auto actual = static_cast<cudaMemcpyKind>((copy.to_space == Space::kDevice ? 1 : 0) +
                                                  (copy.from_space == Space::kDevice ? 2 : 0));
  Expect(given.kind == actual || given.kind == cudaMemcpyDefault ||
         (!Managed().empty() &&
          (copy.to_space == Space::kPinned || copy.from_space == Space::kPinned)));

  // As CUDA does, read pageable memory now, so that the caller may reuse it at once.
  if (!stream.capture && copy.from_space == Space::kPageable && copy.to_space == Space::kDevice) {
    const char* end = Copy::Row(copy.from, height - 1, depth - 1) + width;
    Enqueue(stream, [copy, staged = std::vector<char>(static_cast<const char*>(copy.from.ptr),
                                                      end)]() mutable {
      copy.from.ptr = staged.data();
      return copy.Run();
    });
    return;
  }
  Submit(stream, {[copy] { return copy.Run(); }, given});
  if (!stream.capture && (copy.to_space == Space::kPageable || actual == cudaMemcpyHostToHost)) {
    Finish(stream);
  }
}

// As cudaMemcpy may, this returns before a copy to the device is done, unless its source is pinned.
void CopyOnLegacyStream(const cudaMemcpy3DParms& given) {
  CUstream_st& stream = Resolve(cudaStreamLegacy);
  SubmitCopy(stream, given);
  if (TheMemory().SpaceOf(given.dstPtr.ptr) != Space::kDevice ||
      TheMemory().SpaceOf(given.srcPtr.ptr) == Space::kPinned) {
    Finish(stream);
  }
}

void SubmitFill(CUstream_st& stream, void* to, int value, std::size_t bytes) {
  if (bytes == 0) return;
  Expect(TheMemory().SpaceOf(to) != Space::kPageable);
  const auto fill = [=] {
    if (TheMemory().Covers(to, bytes)) {
      if (TheMachine().options.hostile) std::memset(to, value, bytes);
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

// The real cudaFree usually waits for the device, but does not promise to, so this one does not.
cudaError_t cudaFree(void* address) {
  return Call(__func__, [&] {
    UnsafeCall();
    if (TheMemory().SpaceOf(address) == Space::kPinned && Managed().erase(address) > 0) {
      FinishAllStreams();
      TheMemory().FreePinned(address);
    } else if (address != nullptr) {
      TheMemory().Free(address);
    }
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

// Managed memory is simulated as pinned memory, which both the host and the device may touch.
cudaError_t cudaMallocManaged(void** address, size_t bytes, unsigned /*flags*/) {
  return Call(__func__, [&] {
    UnsafeCall();
    *address = *Managed().insert(TheMemory().AllocatePinned(bytes)).first;
  });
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
    if (!Resolve(stream).capture) TheMemory().AddToPool(taken, bytes);
    Submit(Resolve(stream),
           {InStreamOrder("cudaMallocAsync ran out of memory, or ran again without a free",
                          [=] { TheMemory().Commit(taken, bytes); }),
            GraphAllocation{taken, bytes}});
    *address = taken;
  });
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) {
  return Call(__func__, [&] {
    if (Memory::PoolBlock* block = TheMemory().InPool(address)) block->freed = true;
    Submit(Resolve(stream), {InStreamOrder("cudaFreeAsync freed what was not allocated",
                                           [=] { TheMemory().Free(address); }),
                             GraphFree{address}});
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return Call(__func__,
              [&] { SubmitCopy(Resolve(stream), Rows(to, bytes, from, bytes, bytes, 1, kind)); });
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return Call(__func__, [&] { CopyOnLegacyStream(Rows(to, bytes, from, bytes, bytes, 1, kind)); });
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t stream) {
  return Call(__func__, [&] {
    SubmitCopy(Resolve(stream), Rows(to, to_pitch, from, from_pitch, width, height, kind));
  });
}

cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                         size_t width, size_t height, cudaMemcpyKind kind) {
  return Call(__func__, [&] {
    CopyOnLegacyStream(Rows(to, to_pitch, from, from_pitch, width, height, kind));
  });
}

cudaError_t cudaMemcpy3DAsync(const cudaMemcpy3DParms* copy, cudaStream_t stream) {
  return Call(__func__, [&] { SubmitCopy(Resolve(stream), *copy); });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return Call(__func__, [&] {
    *total = TheMachine().options.memory_bytes;
    *free = *total - std::min(*total, TheMemory().device_bytes());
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
    attributes->devicePointer = const_cast<void*>(address);
  });
}

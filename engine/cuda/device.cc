#include <cuda_profiler_api.h>

#include <map>
#include <mutex>
#include <optional>

#include "callbacks.h"
#include "driver.h"
#include "errors.h"
#include "factories.h"
#include "graphs/capture_fault.h"
#include "owned.h"
#include "stepgraph/cuda/launch.h"
#include "stepgraph/internal/capture_gate.h"
#include "stepgraph/internal/device_hold.h"
#include "stepgraph/internal/host_clock.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/internal/text.h"

namespace stepgraph::cuda {
namespace {

constexpr int kOldestDriver = 12040;

// The runtime gives a thread a context at its first call that needs one, but the driver's functions
// do not. A context of the user's own counts.
bool ThisThreadHasContext() {
  thread_local CUcontext context = nullptr;
  if (context == nullptr) Check(Driver::Get().get_context(&context), "cuCtxGetCurrent");
  return context != nullptr;
}

class CudaDevice final : public internal::DeviceImpl {
 public:
  explicit CudaDevice(int ordinal) {
    cudaDeviceProp properties{};
    Check(cudaGetDeviceProperties(&properties, ordinal), "cudaGetDeviceProperties");
    info = {.backend = Backend::kCuda,
            .ordinal = ordinal,
            .name = properties.name,
            .memory_bytes = properties.totalGlobalMem,
            .compute_capability = properties.major * 10 + properties.minor};
    multiprocessors = properties.multiProcessorCount;
    Check(cudaDriverGetVersion(&info.driver_version), "cudaDriverGetVersion");
    Check(cudaRuntimeGetVersion(&info.runtime_version), "cudaRuntimeGetVersion");
    if (info.compute_capability < 75) {
      Fail(ErrorCode::kUnavailable, "%s is sm_%d, and stepgraph needs sm_75 (Turing) or newer",
           info.name, info.compute_capability);
    }
    if (info.driver_version < kOldestDriver) {
      Fail(ErrorCode::kUnavailable,
           "the NVIDIA driver supports CUDA %s, and stepgraph needs %s (driver 550) or newer to "
           "read a graph's kernels",
           internal::CudaVersionText(info.driver_version),
           internal::CudaVersionText(kOldestDriver));
    }
    // The driver's functions need the context, which the runtime would otherwise create late.
    if (const cudaError_t status = cudaInitDevice(ordinal, 0, 0); status != cudaSuccess) {
      Ignore(status);
      Fail(ErrorCode::kUnavailable, "%s cannot be used: %s", info.name, Describe(status));
    }
  }

  std::unique_ptr<internal::StreamImpl> NewStream(bool blocking) override {
    return MakeStream(*this, blocking);
  }

  std::unique_ptr<internal::EventImpl> NewEvent(bool timing) override {
    return MakeEvent(info.ordinal, timing);
  }

  std::unique_ptr<internal::AddressRange> Reserve() override { return ReserveAddresses(info); }

  std::unique_ptr<internal::KernelTimer> NewKernelTimer() override {
    return internal::NewCudaKernelTimer();
  }

  void* Allocate(std::size_t bytes, bool pinned) override {
    const CurrentDevice current(info.ordinal);
    void* memory = nullptr;
    Check(
        pinned ? cudaHostAlloc(&memory, bytes, cudaHostAllocPortable) : cudaMalloc(&memory, bytes),
        absl::StrFormat("allocating %d bytes of %s memory", bytes, pinned ? "pinned" : "GPU")
            .c_str());
    return memory;
  }

  void Free(void* memory, bool pinned) noexcept override {
    Ignore(pinned ? cudaFreeHost(memory) : cudaFree(memory));
  }

  void Synchronize() override {
    const CurrentDevice current(info.ordinal);
    Check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
    CheckCallbacks();
  }

  std::uint64_t AllocationId(const void* address) override {
    unsigned long long id = 0;
    const CUresult result = PointerAttribute(address, CU_POINTER_ATTRIBUTE_BUFFER_ID, &id);
    // `address` may be no pointer at all, and CUDA promises no particular error for that.
    if (result == CUDA_ERROR_INVALID_CONTEXT || IsSticky(static_cast<cudaError_t>(result))) {
      Check(result, "cuPointerGetAttribute");
    }
    return result == CUDA_SUCCESS ? id + 1 : 0;
  }

  bool IsPinned(const void* address) override {
    if (const auto block = owned.Find(address); block.id != 0) return block.pinned;
    const CurrentDevice current(info.ordinal);
    cudaPointerAttributes attributes{};
    const cudaError_t status = cudaPointerGetAttributes(&attributes, address);
    Ignore(status);
    return status == cudaSuccess && attributes.type == cudaMemoryTypeHost;
  }

  bool IsFromPool(const void* address) override {
    CUmemoryPool pool = nullptr;
    const CUresult result =
        PointerAttribute(address, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, static_cast<void*>(&pool));
    return result == CUDA_SUCCESS && pool != nullptr;
  }

  double NowMicroseconds() override { return HostMicroseconds(); }

  void SetProfiling(bool on) override {
    const CurrentDevice current(info.ordinal);
    Check(on ? cudaProfilerStart() : cudaProfilerStop(), "starting or stopping the profiler");
  }

 private:
  CUresult PointerAttribute(const void* address, CUpointer_attribute attribute,
                            void* answer) const {
    std::optional<CurrentDevice> current;
    if (!ThisThreadHasContext()) current.emplace(info.ordinal);
    return Driver::Get().get_pointer_attribute(answer, attribute,
                                               reinterpret_cast<CUdeviceptr>(address));
  }
};

}  // namespace

int DeviceCount() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  Ignore(status);
  if (status == cudaSuccess) return count;
  if (status == cudaErrorNoDevice) return 0;
  int driver = 0;
  Ignore(cudaDriverGetVersion(&driver));
  if (driver == 0 || status == cudaErrorStubLibrary) {
    Fail(ErrorCode::kUnavailable, "CUDA is unavailable: no NVIDIA driver is installed");
  }
  if (status == cudaErrorInsufficientDriver) {
    Fail(ErrorCode::kUnavailable,
         "CUDA is unavailable: the NVIDIA driver supports CUDA %s, and this build needs %s",
         internal::CudaVersionText(driver), internal::CudaVersionText(CUDART_VERSION));
  }
  Fail(ErrorCode::kUnavailable, "CUDA is unavailable: %s", Describe(status));
}

Device Open(int ordinal) {
  if (const int count = DeviceCount(); ordinal < 0 || ordinal >= count) {
    Fail(ErrorCode::kUnavailable, "there is no CUDA device %d: the driver sees %d", ordinal, count);
  }
  // Never destroyed, because the runtime may have unloaded before static destructors run.
  static auto* const devices = new std::map<int, CudaDevice>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  return Device(devices->try_emplace(ordinal, ordinal).first->second);
}

Stream Borrow(cudaStream_t stream, cudaStream_t null_stream) {
  int ordinal = 0;
  if (DeviceCount() > 0) Check(cudaGetDevice(&ordinal), "cudaGetDevice");
  const Device device = Open(ordinal);
  if (stream == nullptr) stream = null_stream;
  if (stream == cudaStreamLegacy) return device.stream();
  return Stream(WrapStream(device.impl(), stream));
}

CurrentDevice::CurrentDevice(int ordinal) {
  // Our every call starts here, and may overwrite the error of an unchecked one in the body.
  if (internal::ThisThreadIsCapturing()) NoteErrorInCapture(cudaPeekAtLastError());
  if (internal::DeviceHold::IsCurrent(ordinal)) return;
  int current = 0;
  Check(cudaGetDevice(&current), "cudaGetDevice");
  if (current == ordinal && ThisThreadHasContext()) {
    internal::DeviceHold::Found(ordinal);
    return;
  }
  internal::DeviceHold::Found(-1);
  // Going back to a device that nothing has used would create a context there, at great cost.
  unsigned flags = 0;
  int in_use = 0;
  Check(Driver::Get().get_context_state(current, &flags, &in_use), "cuDevicePrimaryCtxGetState");
  Check(cudaSetDevice(ordinal), "cudaSetDevice");
  if (in_use != 0 && current != ordinal) previous_ = current;
}

CurrentDevice::~CurrentDevice() {
  if (previous_ < 0) return;
  internal::DeviceHold::Found(-1);
  Ignore(cudaSetDevice(previous_));
}

}  // namespace stepgraph::cuda

bool stepgraph::internal::CudaHasShutDown() {
  int device = 0;
  const cudaError_t status = cudaGetDevice(&device);
  cuda::Ignore(status);
  return status == cudaErrorCudartUnloading;
}

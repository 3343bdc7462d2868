// The driver's calls, which programs reach through cudaGetDriverEntryPointByVersion.

#include <cuda.h>
#include <cudaTypedefs.h>

#include <map>
#include <string_view>

#include "cuda_sim/rules/launch.h"
#include "cuda_sim/rules/machine.h"
#include "cuda_sim/rules/memory.h"

using namespace cuda_sim;

namespace {

constexpr std::size_t kGranularity = 2 << 20;

// Physical memory lives until it is both released and unmapped. Each key is its handle, or an
// address at which it is mapped.
std::map<std::uint64_t, std::shared_ptr<Charged>>& Holders() {
  static auto* const holders = new std::map<std::uint64_t, std::shared_ptr<Charged>>;
  return *holders;
}

void* Pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

CUresult Driver(std::string_view function, const auto& body) {
  return static_cast<CUresult>(DriverCall(function, [&] {
    // These two need no context here, as destructors call them on any thread. The hardware probes
    // check that against a real GPU.
    const bool frees = function == "cuMemUnmap" || function == "cuMemAddressFree";
    Expect(frees || ThreadHasContext(), cudaErrorDeviceUninitialized);
    body();
  }));
}

void ExpectOnDevice(const CUmemLocation& location) {
  Expect(location.type == CU_MEM_LOCATION_TYPE_DEVICE && location.id == 0);
}

void ExpectGranular(std::size_t bytes) { Expect(bytes > 0 && bytes % kGranularity == 0); }

}  // namespace

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return Driver(__func__, [&] {
    Expect(attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED && device == 0);
    *value = 1;
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  const CallScope scope;
  CallScope::Count(__func__);
  *flags = 0;
  *active = 1;
  return device == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  const CallScope scope;
  CallScope::Count(__func__);
  *context = ThreadHasContext() ? reinterpret_cast<CUcontext>(&TheMachine()) : nullptr;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return Driver(__func__, [&] {
    Memory::PoolBlock* pooled = TheMemory().InPool(Pointer(address));
    if (pooled != nullptr && pooled->freed) Die("memory was asked about after cudaFreeAsync");
    const std::uint64_t id = TheMemory().IdOf(Pointer(address));
    Expect(id != 0);
    if (attribute == CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE) {
      *static_cast<void**>(value) = pooled;
      return;
    }
    Expect(attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID);
    *static_cast<unsigned long long*>(value) = id;
  });
}

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags /*option*/) {
  return Driver(__func__, [&] {
    ExpectOnDevice(properties->location);
    *granularity = kGranularity;
  });
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t /*alignment*/,
                             CUdeviceptr hint, unsigned long long flags) {
  return Driver(__func__, [&] {
    ExpectGranular(bytes);
    Expect(flags == 0);
    // As on an H100, which follows no hint for 2 MiB.
    const bool follows = hint % (32 << 20) == 0 && bytes % (32 << 20) == 0;
    *address = reinterpret_cast<CUdeviceptr>(
        TheMemory().Reserve(bytes, follows ? Pointer(hint) : nullptr));
  });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  return Driver(__func__, [&] { TheMemory().Unreserve(Pointer(address), bytes); });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                     const CUmemAllocationProp* properties, unsigned long long flags) {
  return Driver(__func__, [&] {
    static CUmemGenericAllocationHandle last = 0;
    UnsafeCall();
    ExpectGranular(bytes);
    ExpectOnDevice(properties->location);
    Expect(properties->type == CU_MEM_ALLOCATION_TYPE_PINNED && flags == 0);
    Holders().emplace(++last, std::make_shared<Charged>(bytes));
    *handle = last;
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return Driver(__func__, [&] { Expect(Holders().erase(handle) == 1); });
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  return Driver(__func__, [&] {
    UnsafeCall();
    const auto physical = Holders().find(handle);
    Expect(physical != Holders().end() && physical->second->bytes == bytes && offset + flags == 0);
    TheMemory().Map(Pointer(address), bytes);
    Holders()[address] = physical->second;
  });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc* access,
                        size_t count) {
  return Driver(__func__, [&] {
    UnsafeCall();
    Expect(count == 1 && access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    ExpectOnDevice(access->location);
    TheMemory().GrantAccess(Pointer(address), bytes);
  });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  return Driver(__func__, [&] {
    UnsafeCall();
    TheMemory().Unmap(Pointer(address), bytes);
    Holders().erase(address);
  });
}

// A library's kernel is described in the driver's other form: by `kern` and not `func`, and with
// its arguments in `extra` and not `kernelParams`.
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* parameters) {
  return Driver(__func__, [&] {
    const auto* found = std::get_if<std::shared_ptr<KernelLaunch>>(&node->work.description);
    Expect(found != nullptr && !TheMachine().options.hide_kernel_arguments);
    KernelLaunch& launch = **found;
    *parameters = {
        nullptr,        launch.grid.x,  launch.grid.y,  launch.grid.z,
        launch.block.x, launch.block.y, launch.block.z, static_cast<unsigned>(launch.shared_bytes)};
    if (launch.function.address != nullptr) {
      parameters->func = &launch.function;
      parameters->kernelParams = launch.arguments.data();
    } else {
      parameters->kern = reinterpret_cast<CUkernel>(&launch.function);
      parameters->extra = launch.extra.data();
    }
  });
}

CUresult cuGraphKernelNodeGetAttribute(CUgraphNode node, CUkernelNodeAttrID attribute,
                                       CUkernelNodeAttrValue* value) {
  return Driver(__func__, [&] {
    const auto* launch = std::get_if<std::shared_ptr<KernelLaunch>>(&node->work.description);
    Expect(launch != nullptr && attribute == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
    const auto [x, y, z] = (*launch)->cluster;
    value->clusterDim = {x, y, z};
  });
}

CUresult cuFuncGetName(const char** name, CUfunction function) {
  return Driver(__func__, [&] { *name = function->symbol.c_str(); });
}

CUresult cuKernelGetName(const char** name, CUkernel kernel) {
  return cuFuncGetName(name, reinterpret_cast<CUfunction>(kernel));
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t* offset, size_t* size) {
  return Driver(__func__, [&] {
    Expect(index < function->parameters.size());
    *offset = OffsetOfParameter(*function, index);
    *size = function->parameters[index].size;
  });
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t* offset, size_t* size) {
  return cuFuncGetParamInfo(reinterpret_cast<CUfunction>(kernel), index, offset, size);
}

// For an unknown or too new function, the call succeeds and gives a null pointer.
extern "C" cudaError_t cudaGetDriverEntryPointByVersion(
    const char* name, void** function, unsigned version, unsigned long long /*flags*/,
    cudaDriverEntryPointQueryResult* /*result*/) {
  struct Entry {
    std::string_view name;
    void* function;
    unsigned since;
  };
// The cast checks our definition against the toolkit's type for that version.
#define ENTRY(name, since) \
  Entry { #name, reinterpret_cast<void*>(static_cast<PFN_##name##_v##since>(name)), since }
  const auto entries = {
      ENTRY(cuDeviceGetAttribute, 2000),
      ENTRY(cuCtxGetCurrent, 4000),
      ENTRY(cuDevicePrimaryCtxGetState, 7000),
      ENTRY(cuPointerGetAttribute, 4000),
      ENTRY(cuMemGetAllocationGranularity, 10020),
      ENTRY(cuMemAddressReserve, 10020),
      ENTRY(cuMemAddressFree, 10020),
      ENTRY(cuMemCreate, 10020),
      ENTRY(cuMemRelease, 10020),
      ENTRY(cuMemMap, 10020),
      ENTRY(cuMemSetAccess, 10020),
      ENTRY(cuMemUnmap, 10020),
      ENTRY(cuGraphKernelNodeGetParams, 12000),
      ENTRY(cuGraphKernelNodeGetAttribute, 11000),
      ENTRY(cuFuncGetName, 12030),
      ENTRY(cuKernelGetName, 12030),
      ENTRY(cuFuncGetParamInfo, 12040),
      ENTRY(cuKernelGetParamInfo, 12040),
  };
#undef ENTRY
  return Call(__func__, [&] {
    Expect(version <= CUDART_VERSION);
    *function = nullptr;
    for (const Entry& entry : entries) {
      if (entry.name == name && entry.since <= version) *function = entry.function;
    }
  });
}

#if CUDART_VERSION < 12050
cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult* result) {
  return cudaGetDriverEntryPointByVersion(name, function, CUDART_VERSION, flags, result);
}
#endif

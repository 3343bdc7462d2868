// What the device says of itself: an H100's limits. The layout of cudaDeviceProp depends on CUDA's
// version, so the null device compiles this file again with each PyTorch's own headers.

#include <cuda_runtime_api.h>

#include <cstring>
#include <map>
#include <string>

#include "cuda_sim/rules/machine.h"

using namespace cuda_sim;

namespace {

cudaDeviceProp Properties() {
  cudaDeviceProp p{};
  const Options& options = TheMachine().options;
  std::string(options.hostile ? "CUDA simulator (no GPU; its times are virtual)"
                              : "null device (no GPU; its times are virtual)")
      .copy(p.name, sizeof p.name);
  p.totalGlobalMem = options.memory_bytes;
  p.major = 9;
  p.multiProcessorCount = 132;
  p.warpSize = 32;
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = 1024;
  p.maxThreadsDim[2] = 64;
  p.maxGridSize[0] = 0x7FFFFFFF;
  p.maxGridSize[1] = p.maxGridSize[2] = 65535;
  p.maxThreadsPerMultiProcessor = 2048;
  p.maxBlocksPerMultiProcessor = 32;
  p.sharedMemPerBlock = kSharedBytes;
  p.sharedMemPerBlockOptin = kMostSharedBytes;
  p.sharedMemPerMultiprocessor = 228 << 10;
  p.regsPerBlock = p.regsPerMultiprocessor = 65536;
  p.totalConstMem = 65536;
  p.l2CacheSize = 50 << 20;
  p.unifiedAddressing = p.managedMemory = p.concurrentKernels = p.memoryPoolsSupported = 1;
  return p;
}

}  // namespace

cudaError_t cudaRuntimeGetVersion(int* version) {
  return Call(__func__, [&] { *version = CUDART_VERSION; });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return Call("cudaGetDeviceProperties", [&] {
    Expect(device == 0, cudaErrorInvalidDevice);
    *properties = Properties();
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return Call(__func__, [&] {
    Expect(device == 0, cudaErrorInvalidDevice);
    const cudaDeviceProp p = Properties();
    const std::map<cudaDeviceAttr, std::int64_t> known = {
        {cudaDevAttrComputeCapabilityMajor, p.major},
        {cudaDevAttrComputeCapabilityMinor, p.minor},
        {cudaDevAttrComputeMode, cudaComputeModeDefault},
        {cudaDevAttrMultiProcessorCount, p.multiProcessorCount},
        {cudaDevAttrWarpSize, p.warpSize},
        {cudaDevAttrMaxThreadsPerBlock, p.maxThreadsPerBlock},
        {cudaDevAttrMaxBlockDimX, p.maxThreadsDim[0]},
        {cudaDevAttrMaxBlockDimY, p.maxThreadsDim[1]},
        {cudaDevAttrMaxBlockDimZ, p.maxThreadsDim[2]},
        {cudaDevAttrMaxGridDimX, p.maxGridSize[0]},
        {cudaDevAttrMaxGridDimY, p.maxGridSize[1]},
        {cudaDevAttrMaxGridDimZ, p.maxGridSize[2]},
        {cudaDevAttrMaxThreadsPerMultiProcessor, p.maxThreadsPerMultiProcessor},
        {cudaDevAttrMaxBlocksPerMultiprocessor, p.maxBlocksPerMultiProcessor},
        {cudaDevAttrMaxSharedMemoryPerBlock, kSharedBytes},
        {cudaDevAttrMaxSharedMemoryPerBlockOptin, kMostSharedBytes},
        {cudaDevAttrMaxSharedMemoryPerMultiprocessor, p.sharedMemPerMultiprocessor},
        {cudaDevAttrReservedSharedMemoryPerBlock, 1024},
        {cudaDevAttrMaxRegistersPerBlock, p.regsPerBlock},
        {cudaDevAttrMaxRegistersPerMultiprocessor, p.regsPerMultiprocessor},
        {cudaDevAttrL2CacheSize, p.l2CacheSize},
        {cudaDevAttrClockRate, 1'980'000},
        {cudaDevAttrMemoryClockRate, 2'619'000},
        {cudaDevAttrGlobalMemoryBusWidth, 5120},
        {cudaDevAttrUnifiedAddressing, p.unifiedAddressing},
        {cudaDevAttrManagedMemory, p.managedMemory},
        {cudaDevAttrMemoryPoolsSupported, p.memoryPoolsSupported},
        {cudaDevAttrCooperativeLaunch, 0},
    };
    if (!known.contains(attribute)) {
      Die("device attribute " + std::to_string(attribute) + " is not simulated");
    }
    *value = static_cast<int>(known.at(attribute));
  });
}

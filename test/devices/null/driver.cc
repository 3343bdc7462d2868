// The driver's calls and NVRTC's that PyTorch and Triton need an answer from.

#include <cuda.h>
#include <dlfcn.h>

#include "null.h"

using namespace cuda_sim;

namespace {

// There is one context, and modules and functions have no contents.
template <typename Handle>
CUresult GiveHandle(Handle* handle) {
  *handle = reinterpret_cast<Handle>(&TheMachine());
  return CUDA_SUCCESS;
}

CUresult LaunchCompiled(CUstream stream) {
  return static_cast<CUresult>(DriverCall(
      "cuLaunchKernel", [&] { SubmitEmptyKernel(stream, "a kernel compiled at run time", {}); }));
}

}  // namespace

CUresult cuCtxGetCurrent(CUcontext* context) { return GiveHandle(context); }
CUresult cuModuleLoadData(CUmodule* module, const void* /*code*/) { return GiveHandle(module); }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule /*module*/, const char* /*name*/) {
  return GiveHandle(function);
}

CUresult cuDriverGetVersion(int* version) {
  return static_cast<CUresult>(cudaDriverGetVersion(version));
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) { return cuDeviceGet(device, 0); }

CUresult cuDevicePrimaryCtxGetState(CUdevice /*device*/, unsigned* flags, int* active) {
  *flags = 0;
  *active = 1;
  return CUDA_SUCCESS;
}

// The runtime numbers its attributes as the driver does.
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return static_cast<CUresult>(
      cudaDeviceGetAttribute(value, static_cast<cudaDeviceAttr>(attribute), device));
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction /*function*/) {
  *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024
           : attribute == CU_FUNC_ATTRIBUTE_NUM_REGS            ? 32
                                                                : 0;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_POINTER) return CUDA_ERROR_NOT_SUPPORTED;
  *static_cast<CUdeviceptr*>(value) = address;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction /*function*/, unsigned /*grid_x*/, unsigned /*grid_y*/,
                        unsigned /*grid_z*/, unsigned /*block_x*/, unsigned /*block_y*/,
                        unsigned /*block_z*/, unsigned /*shared*/, CUstream stream,
                        void** /*arguments*/, void** /*extra*/) {
  return LaunchCompiled(stream);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* launch, CUfunction /*function*/,
                          void** /*arguments*/, void** /*extra*/) {
  return LaunchCompiled(launch->hStream);
}

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.
extern "C" {

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* result) {
  *function = dlsym(RTLD_DEFAULT, name);
  if (result != nullptr) {
    *result =
        *function != nullptr ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  }
  return cudaSuccess;
}

int nvrtcVersion(int* major, int* minor) {
  int version = 0;
  cudaRuntimeGetVersion(&version);
  *major = version / 1000;
  *minor = version % 1000 / 10;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)

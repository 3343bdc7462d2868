// How nvcc's host code registers and launches kernels.

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string_view>
#include <unordered_map>

#include "cuda_sim/rules/memory.h"
#include "null.h"

namespace cuda_sim {
namespace {

struct Kernel {
  const char* symbol = "a kernel that was never registered";
  std::string name;           // Empty until its first launch.
  std::vector<int> pointers;  // For each parameter, how many pointers it begins with.
};

std::unordered_map<const void*, Kernel>& Kernels() {
  static auto* const kernels = new std::unordered_map<const void*, Kernel>;
  return *kernels;
}

// The types in the last pair of brackets of a demangled name.
std::vector<std::string_view> ParameterTypes(std::string_view name) {
  std::vector<std::string_view> types;
  if (!name.ends_with(')') || name.ends_with("()")) return types;
  int depth = 0;
  for (std::size_t end = name.size() - 1, at = end; at > 0; --at) {
    if (std::string_view(")>}").find(name[at]) != std::string_view::npos) ++depth;
    if (std::string_view("(<{").find(name[at]) != std::string_view::npos) --depth;
    if (depth == 0 || (depth == 1 && name[at] == ',')) {
      const std::size_t start = at + (depth == 0 ? 1 : 2);
      types.insert(types.begin(), name.substr(start, end - start));
      end = at;
    }
    if (depth == 0) break;
  }
  return types;
}

// Structs are opaque, except for the array that PyTorch's elementwise kernels take.
int PointersIn(std::string_view type) {
  for (const std::string_view array : {"std::array<char*, ", "at::detail::Array<char*, "}) {
    if (type.starts_with(array)) return std::stoi(std::string(type.substr(array.size())));
  }
  return type.ends_with('*') ? 1 : 0;
}

const Kernel& Decoded(const void* function) {
  Kernel& kernel = Kernels()[function];
  if (!kernel.name.empty()) return kernel;
  const std::unique_ptr<char, void (*)(void*)> demangled(
      abi::__cxa_demangle(kernel.symbol, nullptr, nullptr, nullptr), std::free);
  kernel.name = demangled ? demangled.get() : kernel.symbol;
  for (const std::string_view type : ParameterTypes(kernel.name)) {
    kernel.pointers.push_back(PointersIn(type));
  }
  return kernel;
}

cudaError_t Launch(const void* function, void** arguments, cudaStream_t stream) {
  return Call("cudaLaunchKernel", [&] {
    const Kernel& kernel = Decoded(function);
    std::vector<const void*> words;
    for (std::size_t i = 0; i < kernel.pointers.size(); ++i) {
      std::copy_n(static_cast<void**>(arguments[i]), kernel.pointers[i], std::back_inserter(words));
    }
    SubmitEmptyKernel(stream, kernel.name, words);
  });
}

struct Configuration {
  dim3 grid, block;
  std::size_t shared;
  cudaStream_t stream;
};

// A stack, as the arguments of one launch may make another.
thread_local std::vector<Configuration> configurations;

}  // namespace

void SubmitEmptyKernel(cudaStream_t stream, const std::string& name, std::vector<const void*> words,
                       const std::function<void()>& on_run) {
  std::erase_if(words, [](const void* word) { return TheMemory().IdOf(word) == 0; });
  SubmitLibraryKernel(Resolve(stream), name, std::move(words), on_run);
}

}  // namespace cuda_sim

using namespace cuda_sim;

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.
extern "C" {

void** __cudaRegisterFatBinary(void* /*code*/) {
  static void* module = nullptr;
  return &module;
}

void __cudaRegisterFunction(void** /*module*/, const char* function, char* /*device_function*/,
                            const char* symbol) {
  const CallScope scope;
  Kernels()[function].symbol = symbol;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  configurations.push_back({grid, block, shared, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared,
                                       cudaStream_t* stream) {
  const Configuration last = configurations.back();
  configurations.pop_back();
  std::tie(*grid, *block, *shared, *stream) =
      std::tie(last.grid, last.block, last.shared, last.stream);
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 /*grid*/, dim3 /*block*/, void** arguments,
                               size_t /*shared*/, cudaStream_t stream) {
  return Launch(kernel, arguments, stream);
}
}
// NOLINTEND(readability-identifier-naming)

cudaError_t cudaLaunchKernel(const void* function, dim3 /*grid*/, dim3 /*block*/, void** arguments,
                             size_t /*shared*/, cudaStream_t stream) {
  return Launch(function, arguments, stream);
}

cudaError_t cudaLaunchCooperativeKernel(const void* function, dim3 /*grid*/, dim3 /*block*/,
                                        void** arguments, size_t /*shared*/, cudaStream_t stream) {
  return Launch(function, arguments, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void* function,
                                void** arguments) {
  return Launch(function, arguments, launch->stream);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*function*/) {
  // Field by field, since the caller's struct may be a shorter one of another version.
  attributes->sharedSizeBytes = attributes->constSizeBytes = attributes->localSizeBytes = 0;
  attributes->maxThreadsPerBlock = 1024;
  attributes->numRegs = 32;
  attributes->ptxVersion = attributes->binaryVersion = 90;
  attributes->maxDynamicSharedSizeBytes = kMostSharedBytes;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* /*function*/,
                                                          int /*threads*/, size_t /*shared*/) {
  *blocks = 2;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks,
                                                                   const void* function,
                                                                   int threads, size_t shared,
                                                                   unsigned /*flags*/) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared);
}

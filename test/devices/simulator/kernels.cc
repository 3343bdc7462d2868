// The runtime's calls about the program's own kernels and variables.

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "cuda_sim/rules/launch.h"
#include "cuda_sim/rules/machine.h"
#include "symbols.h"
#include "threads.h"

namespace cuda_sim {
namespace {

std::map<const void*, CUfunc_st>& Kernels() {
  static auto* const kernels = new std::map<const void*, CUfunc_st>;
  return *kernels;
}

// The dynamic shared memory that a kernel may be given. The entry for null is the largest limit set
// so far, and serves kernels whose own address is unknown (CUfunc_st::deduced).
std::size_t& SharedLimit(const void* function) {
  static auto* const limits = new std::map<const void*, std::size_t>;
  return limits->try_emplace(function, kSharedBytes).first->second;
}

KernelWatcher& Watcher() {
  static auto* const watcher = new KernelWatcher;
  return *watcher;
}

bool WithinLimits(dim3 grid, dim3 block) {
  const auto within = [](dim3 size, dim3 limit) {
    return std::min({size.x, size.y, size.z}) > 0 && size.x <= limit.x && size.y <= limit.y &&
           size.z <= limit.z;
  };
  return within(grid, {0x7FFFFFFF, 65535, 65535}) && within(block, {1024, 1024, 64}) &&
         block.x * block.y * block.z <= 1024;
}

// Graphs keep these attributes, though blocks still run one at a time. The others are hints.
void ApplyAttribute(KernelLaunch& launch, const cudaLaunchAttribute& attribute) {
  if (attribute.id == cudaLaunchAttributeCooperative) {
    launch.cooperative = attribute.val.cooperative != 0;
  } else if (attribute.id == cudaLaunchAttributeClusterDimension) {
    const auto [x, y, z] = attribute.val.clusterDim;
    Expect(x * y * z >= 1 && x * y * z <= 8 && launch.grid.x % x == 0 && launch.grid.y % y == 0 &&
               launch.grid.z % z == 0,
           cudaErrorInvalidClusterSize);
    launch.cluster = {x, y, z};
  }
}

void LaunchKernel(const cudaLaunchConfig_t& how, const void* function, void** arguments) {
  const auto kernel = Kernels().find(function);
  Expect(kernel != Kernels().end(), cudaErrorInvalidDeviceFunction);
  CUstream_st& stream = Resolve(how.stream);
  Expect(!stream.capture || !stream.capture->invalid, cudaErrorStreamCaptureInvalidated);
  const bool fits =
      WithinLimits(how.gridDim, how.blockDim) &&
      how.dynamicSmemBytes <= SharedLimit(kernel->second.deduced ? nullptr : function);
  // Seen on an H100: unlike a copy with bad arguments, such a launch breaks the capture.
  if (!fits && stream.capture) Break(*stream.capture, cudaErrorInvalidValue);
  Expect(fits);
  const auto launch =
      std::make_shared<KernelLaunch>(kernel->second, how.gridDim, how.blockDim, arguments);
  launch->shared_bytes = how.dynamicSmemBytes;
  for (unsigned i = 0; i < how.numAttrs; ++i) ApplyAttribute(*launch, how.attrs[i]);
  if (const unsigned most = TheMachine().options.most_blocks) {
    launch->grid.x = std::min(launch->grid.x, most);
  }
  SubmitKernel(stream, launch, [launch] {
    const CUfunc_st& code = launch->function;
    std::optional<double> microseconds;
    const auto run = [&] {
      microseconds = RunGrid(launch->grid, launch->block, launch->shared_bytes,
                             [&] { code.invoke(code.address, launch->arguments.data()); });
    };
    const auto [x, y, z] = launch->grid;
    Watcher() ? Watcher()(code.symbol, std::size_t{x} * y * z, run) : run();
    return microseconds;
  });
}

}  // namespace

void WatchKernels(KernelWatcher watcher) { Watcher() = std::move(watcher); }

void RegisterKernel(const void* function, std::span<const Parameter> parameters, Invoker invoke,
                    const std::string& symbol) {
  const CallScope scope;
  if (Kernels().contains(function)) return;
  Kernels()[function] = {symbol.empty() ? SymbolOf(function) : symbol,
                         {parameters.begin(), parameters.end()},
                         function,
                         invoke,
                         !symbol.empty()};
}

}  // namespace cuda_sim

using namespace cuda_sim;

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  return Call(__func__,
              [&] { LaunchKernel({grid, block, shared_bytes, stream}, function, arguments); });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* how, const void* function,
                                void** arguments) {
  return Call(__func__, [&] { LaunchKernel(*how, function, arguments); });
}

// Only the limit on dynamic shared memory is simulated; the other attributes are hints.
cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  return Call(__func__, [&] {
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return;
    Expect(value >= 0 && static_cast<std::size_t>(value) <= kMostSharedBytes);
    SharedLimit(function) = value;
    SharedLimit(nullptr) = std::max<std::size_t>(SharedLimit(nullptr), value);
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks,
                                                                   const void* /*function*/,
                                                                   int threads, size_t /*shared*/,
                                                                   unsigned /*flags*/) {
  return Call(__func__, [&] {
    Expect(threads > 0);
    *blocks = std::min(32, 2048 / threads);
  });
}

// A __device__ or __constant__ variable is an ordinary host variable here. The copy runs in its
// stream's order, and the host waits for it unless it is being recorded.
cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t bytes,
                                    size_t offset, cudaMemcpyKind /*kind*/, cudaStream_t stream) {
  return Call(__func__, [&] {
    CUstream_st& queue = Resolve(stream);
    char* to = static_cast<char*>(const_cast<void*>(symbol)) + offset;
    const auto copy = [=] {
      std::memcpy(to, from, bytes);
      return TheMachine().options.work_us;
    };
    if (queue.capture) {
      Submit(queue, {copy, cudaMemcpy3DParms{.srcPtr = {const_cast<void*>(from), bytes, bytes, 1},
                                             .dstPtr = {to, bytes, bytes, 1},
                                             .extent = {bytes, 1, 1},
                                             .kind = cudaMemcpyHostToDevice}});
    } else {
      Await({Enqueue(queue, copy)});
    }
  });
}

cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, size_t bytes, size_t offset,
                               cudaMemcpyKind kind) {
  return cudaMemcpyToSymbolAsync(symbol, from, bytes, offset, kind, cudaStreamLegacy);
}

cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t bytes, size_t offset,
                                 cudaMemcpyKind kind) {
  return cudaMemcpyToSymbol(to, static_cast<const char*>(symbol) + offset, bytes, 0, kind);
}

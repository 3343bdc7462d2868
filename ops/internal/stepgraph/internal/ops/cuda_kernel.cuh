#pragma once

#include <array>
#include <tuple>
#include <type_traits>

#include "stepgraph/cuda/launch.h"
#include "stepgraph/internal/ops/cuda_threads.cuh"
#include "stepgraph/internal/ops/launch_shape.h"

// Makes __global__ functions of the kernels of kernel.h, and launches them.
namespace stepgraph::kernels {

// This launch bound allows 80 registers a thread. Without it, ptxas spills to reach 32 or 40. A
// kernel that needs more specialises it.
template <typename Kernel = void>
inline constexpr int kBlocksPerSm = 3;

template <typename... Params>
std::tuple<Params...> ParametersOf(void (*run)(CudaThreads, Params...));
template <typename Kernel, int kIndex>
using ParameterOf =
    std::tuple_element_t<kIndex, decltype(ParametersOf(Kernel::template Run<CudaThreads>))>;

template <typename Kernel>
auto GlobalFunction();  // STEPGRAPH_CUDA_KERNEL specialises it.

inline void LaunchGrid(const Stream& stream, const char* name, auto* function, LaunchShape shape,
                       void** arguments) {
  const cuda::CurrentDevice current(stream);
  cuda::Check(internal::LaunchKernel(function, dim3(shape.blocks, shape.blocks_across),
                                     dim3(shape.threads_across, shape.threads_down), arguments,
                                     cuda::Native(stream)),
              name);
}

template <typename Kernel>
void OnCuda<Kernel>::Launch(const Stream& stream, const char* name, Width width, void** arguments) {
  LaunchGrid(stream, name, GlobalFunction<Kernel>(), ShapeOf(width, stream.device()), arguments);
}

// For a kernel's own CUDA body: queues a __global__ function on the current stream.
template <typename... Params>
void LaunchOwn(Device device, const char* name, void (*function)(Params...), LaunchShape shape,
               std::type_identity_t<Params>... args) {
  std::array<void*, sizeof...(Params)> arguments = {static_cast<void*>(&args)...};
  RunOp(device,
        [&](const Stream& stream) { LaunchGrid(stream, name, function, shape, arguments.data()); });
}

}  // namespace stepgraph::kernels

namespace sg_kernels = stepgraph::kernels;

// Defines the __global__ function of kernels::Kernel, whose Run has `count` parameters after
// `threads`. Use it outside any namespace. Profilers and the audit read the function's symbol, so
// it is not a template, whose name would carry arguments. The LIST macros stand in for a pack.
#define STEPGRAPH_CUDA_KERNEL(Kernel, count)                                             \
  static __global__ void __launch_bounds__(sg_kernels::kBlockThreads,                    \
                                           sg_kernels::kBlocksPerSm<sg_kernels::Kernel>) \
      Kernel(STEPGRAPH_LIST_##count(STEPGRAPH_PARAMETER, Kernel)) {                      \
    sg_kernels::Kernel::Run(sg_kernels::CudaThreads(),                                   \
                            STEPGRAPH_LIST_##count(STEPGRAPH_ARGUMENT, Kernel));         \
  }                                                                                      \
  template <>                                                                            \
  auto sg_kernels::GlobalFunction<sg_kernels::Kernel>() {                                \
    return ::Kernel;                                                                     \
  }                                                                                      \
  template struct sg_kernels::OnCuda<sg_kernels::Kernel>

#define STEPGRAPH_PARAMETER(Kernel, i) sg_kernels::ParameterOf<sg_kernels::Kernel, i> p##i
#define STEPGRAPH_ARGUMENT(Kernel, i) p##i
#define STEPGRAPH_LIST_1(f, Kernel) f(Kernel, 0)
#define STEPGRAPH_LIST_2(f, Kernel) STEPGRAPH_LIST_1(f, Kernel), f(Kernel, 1)
#define STEPGRAPH_LIST_3(f, Kernel) STEPGRAPH_LIST_2(f, Kernel), f(Kernel, 2)
#define STEPGRAPH_LIST_4(f, Kernel) STEPGRAPH_LIST_3(f, Kernel), f(Kernel, 3)
#define STEPGRAPH_LIST_5(f, Kernel) STEPGRAPH_LIST_4(f, Kernel), f(Kernel, 4)
#define STEPGRAPH_LIST_6(f, Kernel) STEPGRAPH_LIST_5(f, Kernel), f(Kernel, 5)
#define STEPGRAPH_LIST_7(f, Kernel) STEPGRAPH_LIST_6(f, Kernel), f(Kernel, 6)
#define STEPGRAPH_LIST_8(f, Kernel) STEPGRAPH_LIST_7(f, Kernel), f(Kernel, 7)
#define STEPGRAPH_LIST_9(f, Kernel) STEPGRAPH_LIST_8(f, Kernel), f(Kernel, 8)
#define STEPGRAPH_LIST_10(f, Kernel) STEPGRAPH_LIST_9(f, Kernel), f(Kernel, 9)
#define STEPGRAPH_LIST_11(f, Kernel) STEPGRAPH_LIST_10(f, Kernel), f(Kernel, 10)
#define STEPGRAPH_LIST_12(f, Kernel) STEPGRAPH_LIST_11(f, Kernel), f(Kernel, 11)
#define STEPGRAPH_LIST_13(f, Kernel) STEPGRAPH_LIST_12(f, Kernel), f(Kernel, 12)
#define STEPGRAPH_LIST_14(f, Kernel) STEPGRAPH_LIST_13(f, Kernel), f(Kernel, 13)

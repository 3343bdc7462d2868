#pragma once

#include <array>

#include "stepgraph/internal/context.h"
#include "stepgraph/internal/ops/cpu_threads.h"

namespace stepgraph {

using kernels::Index;
using kernels::Width;

// Outside a step, ops return when they have finished.
inline void FinishOp(const Stream& stream) {
  if (internal::Context::Current() == nullptr) stream.Synchronize();
}

template <typename Kernel, typename Signature = decltype(Kernel::template Run<kernels::CpuThreads>)>
struct Launcher;

template <typename Kernel, typename... Args>
struct Launcher<Kernel, void(kernels::CpuThreads, Args...)> {
  void operator()(Device device, Width width, Args... args) const {
    const Stream stream = CurrentStream(device);
    On(stream, width, args...);
    FinishOp(stream);
  }

  void On(const Stream& stream, [[maybe_unused]] Width width, Args... args) const {
    if (stream.device().backend() == Backend::kCpu) {
      cpu::Launch(stream, Kernel::kName, &OnCpu, args...);
    } else if constexpr (STEPGRAPH_WITH_CUDA) {
      std::array<void*, sizeof...(Args)> arguments = {static_cast<void*>(&args)...};
      kernels::OnCuda<Kernel>::Launch(stream, width, arguments.data());
    }
  }

  static void OnCpu(Args... args) { Kernel::Run(kernels::CpuThreads(), args...); }
};

// kLaunch<Kernel>(device, width, arguments...) queues a kernel of kernels/ on the current stream.
template <typename Kernel>
inline constexpr Launcher<Kernel> kLaunch;

}  // namespace stepgraph

#pragma once

#include <array>
#include <string>
#include <string_view>

#include "stepgraph/internal/context.h"
#include "stepgraph/internal/ops/cpu_threads.h"

namespace stepgraph {

using kernels::Index;
using kernels::Width;

// Calls `queue` with the stream for an op's kernels. Outside a step, it then waits for them.
void RunOp(Device device, FunctionRef<void(const Stream&)> queue);

// The name of a kernel's struct. GCC and Clang end the function's name with "kernels::Relu]".
template <typename Kernel>
const char* KernelName() {
  constexpr std::string_view kText = __PRETTY_FUNCTION__;
  constexpr std::size_t kStart = kText.rfind(':') + 1;
  // It is never freed, as graphs keep the pointer.
  static const auto* const name = new std::string(kText.substr(kStart, kText.rfind(']') - kStart));
  return name->c_str();
}

template <typename Kernel, typename RunType = decltype(Kernel::template Run<kernels::CpuThreads>)>
struct Launcher;

template <typename Kernel, typename... Args>
struct Launcher<Kernel, void(kernels::CpuThreads, Args...)> {
  void operator()(Device device, Width width, Args... args) const {
    RunOp(device, [&](const Stream& stream) { On(stream, width, args...); });
  }

  void On(const Stream& stream, [[maybe_unused]] Width width, Args... args) const {
    if (stream.device().backend() == Backend::kCpu) {
      cpu::Launch(stream, KernelName<Kernel>(), &OnCpu, args...);
    } else if constexpr (STEPGRAPH_WITH_CUDA) {
      std::array<void*, sizeof...(Args)> arguments = {static_cast<void*>(&args)...};
      kernels::OnCuda<Kernel>::Launch(stream, KernelName<Kernel>(), width, arguments.data());
    }
  }

  static void OnCpu(Args... args) { Kernel::Run(kernels::CpuThreads(), args...); }
};

// kLaunch<Kernel>(device, width, arguments...) queues a kernel of kernels/ on the current stream.
template <typename Kernel>
inline constexpr Launcher<Kernel> kLaunch;

}  // namespace stepgraph

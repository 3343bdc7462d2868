#pragma once

#include <array>
#include <string>
#include <string_view>

#include "stepgraph/internal/context.h"
#include "stepgraph/internal/ops/cpu_threads.h"
#include "stepgraph/internal/ops/launch_shape.h"

namespace stepgraph {

using kernels::Index;
using kernels::Width;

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
  static constexpr bool kHasCudaBody = requires { &Kernel::OnCuda; };

  void operator()(Device device, Width width, Args... args) const
    requires(!kHasCudaBody)
  {
    RunOp(device, [&](const Stream& stream) { On(stream, width, args...); });
  }

  // A kernel with a CUDA body of its own needs no Width.
  void operator()(Device device, Args... args) const
    requires kHasCudaBody
  {
    if (device.backend() == Backend::kCpu) {
      RunOp(device, [&](const Stream& stream) { QueueOnCpu(stream, args...); });
    } else if constexpr (STEPGRAPH_WITH_CUDA) {
      Kernel::OnCuda(device, args...);
    }
  }

  void On(const Stream& stream, [[maybe_unused]] Width width, Args... args) const {
    if (stream.device().backend() == Backend::kCpu) {
      QueueOnCpu(stream, args...);
    } else if constexpr (STEPGRAPH_WITH_CUDA) {
      std::array<void*, sizeof...(Args)> arguments = {static_cast<void*>(&args)...};
      kernels::OnCuda<Kernel>::Launch(stream, KernelName<Kernel>(), width, arguments.data());
    }
  }

 private:
  static void QueueOnCpu(const Stream& stream, Args... args) {
    cpu::Launch(stream, KernelName<Kernel>(), &RunOnCpu, args...);
  }

  static void RunOnCpu(Args... args) {
    if constexpr (requires { &Kernel::OnCpu; }) {
      if (kernels::BestCpuCode() != kernels::CpuCode::kReference) return Kernel::OnCpu(args...);
    }
    Kernel::Run(kernels::CpuThreads(), args...);
  }
};

// kLaunch<Kernel>(device, width, arguments...) queues a kernel of kernels/ on the current stream.
template <typename Kernel>
inline constexpr Launcher<Kernel> kLaunch;

// Queues a kernel whose last parameter is its Rows. The kernel says how many `kReductions` it makes
// of each row, and how many `kArrays` of their size it moves.
template <typename Kernel>
void LaunchOnRows(Device device, Index count, Index length, auto... args) {
  static_assert(Kernel::kReductions <= kernels::Rows::kMostReductions);
  Width width = Width::OfRows(count, length);
  width.parts = kernels::BlocksForRow(device, count, length, Kernel::kArrays);
  kernels::Rows rows{count, length};
  Tensor partial;
  if (width.parts > 1) {
    partial = Tensor::Empty(device, {count, kernels::Rows::kMostReductions, width.parts, 2});
    rows.partial = reinterpret_cast<kernels::Pair*>(partial.data());
    for (Index pass = 0; pass < Kernel::kReductions; ++pass) {
      kLaunch<Kernel>(device, width, args..., kernels::Rows{count, length, rows.partial, pass});
    }
  }
  kLaunch<Kernel>(device, width, args..., rows);
}

}  // namespace stepgraph

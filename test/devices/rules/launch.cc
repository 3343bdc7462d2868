#include "cuda_sim/rules/launch.h"

#include <cuda.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "cuda_sim/rules/machine.h"
#include "cuda_sim/rules/memory.h"

namespace cuda_sim {
namespace {

// Every aligned word of the arguments, and whether it is known to be a pointer.
void ForEachWord(const KernelLaunch& launch, const auto& visit) {
  for (std::size_t i = 0; i < launch.arguments.size(); ++i) {
    const Parameter& parameter = launch.function.parameters[i];
    if (parameter.alignment < sizeof(void*)) continue;
    for (std::size_t word = 0; word < parameter.size / sizeof(void*); ++word) {
      visit(static_cast<void* const*>(launch.arguments[i])[word], parameter.is_pointer);
    }
  }
}

}  // namespace

void SubmitKernel(CUstream_st& stream, const std::shared_ptr<KernelLaunch>& launch,
                  const std::function<std::optional<double>()>& run) {
  const auto checked = [launch, run] {
    Memory& memory = TheMemory();
    const std::string name = "kernel " + launch->function.symbol;
    ForEachWord(*launch, [&](const void* word, bool is_pointer) {
      if (is_pointer && !memory.IsUsable(word)) {
        RaiseFault(name + " was given freed memory, or the host's");
      }
    });
    if (!TheMachine().fault.empty()) return 0.0;
    memory.running = name;
    const std::optional<double> microseconds = run();
    memory.running.clear();
    ForEachWord(*launch, [&](const void* word, bool /*is_pointer*/) {
      if (!memory.RedZonesIntact(word)) RaiseFault(name + " wrote out of bounds");
    });
    return microseconds.value_or(TheMachine().options.work_us);
  };
  Submit(stream, {checked, launch});
}

std::size_t OffsetOfParameter(const CUfunc_st& function, std::size_t index) {
  std::size_t offset = 0;
  for (std::size_t i = 0;; offset += function.parameters[i++].size) {
    const std::size_t alignment = function.parameters[i].alignment;
    offset = (offset + alignment - 1) / alignment * alignment;
    if (i == index) return offset;
  }
}

KernelLaunch::KernelLaunch(CUfunc_st& kernel, dim3 blocks, dim3 threads, void* const* values)
    : function(kernel), grid(blocks), block(threads) {
  const std::size_t count = function.parameters.size();
  if (count > 0) {
    buffer_bytes = OffsetOfParameter(function, count - 1) + function.parameters.back().size;
  }
  Expect(buffer_bytes <= 32764);
  buffer.resize(buffer_bytes / sizeof(std::max_align_t) + 1);
  for (std::size_t i = 0; i < count; ++i) {
    arguments.push_back(reinterpret_cast<char*>(buffer.data()) + OffsetOfParameter(function, i));
    std::memcpy(arguments.back(), values[i], function.parameters[i].size);
  }
  extra = {CU_LAUNCH_PARAM_BUFFER_POINTER, buffer.data(), CU_LAUNCH_PARAM_BUFFER_SIZE,
           &buffer_bytes, CU_LAUNCH_PARAM_END};
}

void SubmitLibraryKernel(CUstream_st& stream, const std::string& name,
                         std::vector<const void*> pointers, const std::function<void()>& run) {
  static std::uint64_t serial = 0;
  static auto* const functions = new std::map<std::pair<std::string, std::size_t>, CUfunc_st>;
  CUfunc_st& function = (*functions)[{name, pointers.size()}];
  function.symbol = name;
  function.parameters.assign(pointers.size(), {sizeof(void*), alignof(void*), true});
  function.parameters.push_back({sizeof(serial), alignof(std::uint64_t), false});
  std::vector<void*> values;
  values.reserve(pointers.size() + 1);
  for (const void*& pointer : pointers) values.push_back(static_cast<void*>(&pointer));
  if (TheMachine().options.vary_library_arguments) ++serial;
  values.push_back(&serial);
  SubmitKernel(stream, std::make_shared<KernelLaunch>(function, 1, 128, values.data()), [run] {
    run();
    return std::nullopt;
  });
}

}  // namespace cuda_sim

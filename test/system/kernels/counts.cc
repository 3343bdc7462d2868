// Counts what the ops' kernels do on the simulator, and prints a line for each launch:
//
//   case kernel blocks bytes steps
//
// The kernels are compiled with a call before each basic block, which makes a step, and before each
// access to memory. Bytes are those of the device's 32-byte sectors that a launch reads or writes,
// each counted once for reading and once for writing.

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <iostream>
#include <string>

#include "cuda_sim/control.h"
#include "cuda_sim/rules/memory.h"
#include "sized_ops.h"
#include "stepgraph/cuda/interop.h"
#include "stepgraph/internal/kernel_symbol.h"
#include "stepgraph/ops.h"
#include "stepgraph/stepgraph.h"

namespace {

namespace sg = stepgraph;

constexpr std::uintptr_t kSector = 32;

struct Counts {
  std::uint64_t steps = 0;
  absl::flat_hash_set<std::uintptr_t> touched;  // A sector's address, plus 1 if it was written.
  std::array<std::uintptr_t, 256> recent{};     // Spares most of the set's lookups.
};

Counts* counts = nullptr;

void Touch(std::uintptr_t address, bool writes) {
  if (counts == nullptr) return;
  const std::uintptr_t key = address / kSector * kSector + (writes ? 1 : 0);
  if (std::exchange(counts->recent[(key / kSector * 2 + key) % 256], key) != key)
    counts->touched.insert(key);
}

void CountLaunches(const std::string& label) {
  cuda_sim::WatchKernels([label](const std::string& symbol, std::size_t blocks, const auto& run) {
    Counts launch;
    counts = &launch;
    run();
    counts = nullptr;
    if (launch.steps == 0) return;  // One of the engine's copies, which has no such calls.
    const auto sectors = std::ranges::count_if(launch.touched, [](std::uintptr_t key) {
      return cuda_sim::TheMemory().SpaceOf(reinterpret_cast<const void*>(key)) ==
             cuda_sim::Space::kDevice;
    });
    std::cout << label << ' ' << sg::internal::ParseKernelSymbol(symbol.c_str()).name << ' '
              << blocks << ' ' << sectors * kSector << ' ' << launch.steps << '\n';
  });
}

void RunBothPasses(const sg::bench::SizedOp& op) {
  const sg::Device device = sg::cuda::Open();
  sg::Parameters parameters(device);
  const sg::bench::SizedOp::Function function = op.make(parameters);
  sg::Step step(device, [&](sg::StepContext& /*c*/) {
    const sg::Tensor y = function();
    if (op.amount.backward > 0) sg::bench::BackwardFrom(y, FullLike(y, 1));
  });
  CountLaunches(op.name);
  step.Run();
  step.Drain();
  cuda_sim::WatchKernels({});
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the compiler calls them by these names.
#define COUNT_ACCESSES(size, ...)                                                                  \
  extern "C" void __asan_load##size##_noabort(std::uintptr_t address __VA_OPT__(, ) __VA_ARGS__) { \
    Touch(address, false);                                                                         \
  }                                                                                                \
  extern "C" void __asan_store##size##_noabort(std::uintptr_t address __VA_OPT__(, )               \
                                                   __VA_ARGS__) {                                  \
    Touch(address, true);                                                                          \
  }
COUNT_ACCESSES(1)
COUNT_ACCESSES(2)
COUNT_ACCESSES(4)
COUNT_ACCESSES(8)
COUNT_ACCESSES(16)
COUNT_ACCESSES(N, std::size_t)
extern "C" void __asan_handle_no_return() {}
extern "C" void __asan_before_dynamic_init(const char* /*file*/) {}
extern "C" void __asan_after_dynamic_init() {}
extern "C" void __sanitizer_cov_trace_pc() {
  if (counts != nullptr) ++counts->steps;
}
// NOLINTEND(readability-identifier-naming)

// The arguments are `products` or `others`, and the sizes of the matrix.
int main(int /*argc*/, char** argv) try {
  cuda_sim::Reset({.refuse_epilogues = true});
  for (const sg::bench::SizedOp& op :
       sg::bench::SizedOps(std::stoll(argv[2]), std::stoll(argv[3]))) {
    if (op.is_product == (argv[1] == std::string("products"))) {
      RunBothPasses(op);
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

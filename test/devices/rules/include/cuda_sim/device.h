#pragma once

#include <vector_types.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

// What a simulated kernel calls into.

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.
extern uint3 threadIdx;
extern uint3 blockIdx;
extern dim3 blockDim;
extern dim3 gridDim;
// NOLINTEND(readability-identifier-naming)

namespace cuda_sim {

struct Parameter {
  std::size_t size;
  std::size_t alignment;
  bool is_pointer;
};

using Invoker = void (*)(const void* function, void* const* arguments);
// Without a `symbol`, the kernel is named as the program's symbol table has it.
void RegisterKernel(const void* function, std::span<const Parameter> parameters, Invoker invoke,
                    const std::string& symbol = "");

// Of a block's threads that came to a barrier, how many did, and how many of those voted yes.
struct Tally {
  int arrived;
  int yes;
};
Tally BlockBarrier(bool vote = false);

// What the lanes of a warp offered each other. A lane that took no part reads as poison.
struct WarpValues {
  unsigned lanes;
  std::array<std::uint64_t, 32> offered;
};
int Lane();
// Waits for the lanes in `mask` that are still alive. The result lasts until this lane's next call.
const WarpValues& Exchange(unsigned mask, std::uint64_t offered);
// Waits until no other lane can go on, and returns those that have come to this same line.
unsigned ConvergedLanes(unsigned line);

void* DynamicSharedMemory();
[[noreturn]] void Trap();

// The device's virtual clock, in nanoseconds. Each reading moves it on, and a kernel that reads it
// is taken to last from its first reading to its last.
std::int64_t ReadDeviceClock();

}  // namespace cuda_sim

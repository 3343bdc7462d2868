#pragma once

// The null device is what PyTorch's CUDA wheel finds in place of NVIDIA's libraries. Streams,
// events, captures, graphs and memory follow the simulator's rules. A kernel is queued or recorded
// like any other, with its name and its pointers, and then computes nothing.

#include <string>
#include <vector>

#include "cuda_sim/rules/launch.h"
#include "cuda_sim/rules/machine.h"

namespace cuda_sim {

// Of `words`, it keeps those that point to device memory. If that has gone to cudaFree by the time
// the kernel runs, the device faults.
void SubmitEmptyKernel(
    cudaStream_t stream, const std::string& name, std::vector<const void*> words,
    const std::function<void()>& on_run = [] {});

}  // namespace cuda_sim

#pragma once

// The null device is what PyTorch's CUDA wheel finds in place of NVIDIA's libraries. Streams,
// events, captures, graphs and memory follow the simulator's rules. A kernel is queued or recorded
// like any other, with its name and its pointers, and then computes nothing.

#include <string>
#include <vector>

#include "cuda_sim/rules/launch.h"
#include "cuda_sim/rules/machine.h"

namespace cuda_sim {

// Submits a kernel whose arguments are those of `words` that point to allocated memory. If any has
// been freed by the time that the kernel runs, the device faults.
void SubmitEmptyKernel(
    cudaStream_t stream, const std::string& name, std::vector<const void*> words,
    const std::function<void()>& on_run = [] {});

}  // namespace cuda_sim

#pragma once

#include <cstdint>
#include <vector>

#include "stepgraph/internal/ops/cpu_threads.h"

namespace stepgraph::kernels {

// Working memory for a CPU kernel, which starts on a cache line.
class Scratch {
 public:
  // It voids what an earlier call returned.
  float* Floats(Index count) {
    memory_.resize(std::max(memory_.size(), static_cast<std::size_t>(count + kLine)));
    const auto address = reinterpret_cast<std::uintptr_t>(memory_.data());
    return memory_.data() + kLine - address / sizeof(float) % kLine;
  }

 private:
  std::vector<float> memory_;
};

}  // namespace stepgraph::kernels

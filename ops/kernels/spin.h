#pragma once

#include "stepgraph/internal/ops/kernel.h"

namespace stepgraph::kernels {

template <typename Threads>
struct Clock;

struct Spin {
  template <typename Threads>
  STEPGRAPH_KERNEL static void Run(Threads threads, Index nanoseconds) {
    if (!threads.leader()) return;
    const Index start = Clock<Threads>::Nanoseconds();
    while (Clock<Threads>::Nanoseconds() - start < nanoseconds) {
    }
  }
};

}  // namespace stepgraph::kernels

#pragma once

#include "stepgraph/internal/ops/kernel.h"

// Small kernels that stand for a user's own.
namespace stepgraph::kernels {

struct AddConstant {
  template <typename Threads>
  STEPGRAPH_KERNEL static void Run(Threads threads, float* to, const float* from, float constant,
                                   Index n) {
    threads.ForEach(n, [=](Index i) { to[i] = from[i] + constant; });
  }
};

struct SubtractLive {
  template <typename Threads>
  STEPGRAPH_KERNEL static void Run(Threads threads, float* value, LiveScalar amount) {
    if (threads.leader()) *value -= amount.Load();
  }
};

// log[0] counts the entries that follow it.
struct AppendToLog {
  template <typename Threads>
  STEPGRAPH_KERNEL static void Run(Threads threads, float* log, const float* value) {
    if (threads.leader()) log[static_cast<Index>(++log[0])] = *value;
  }
};

struct Boxed {
  float* value;
  double amount;
};

struct AddBoxed {
  template <typename Threads>
  STEPGRAPH_KERNEL static void Run(Threads threads, Boxed box) {
    if (threads.leader()) *box.value += static_cast<float>(box.amount);
  }
};

struct MeanOfLiveRows {
  template <typename Threads>
  STEPGRAPH_KERNEL static void Run(Threads threads, float* mean, const float* x, LiveRows rows) {
    const float sum = threads.SumAll(rows.Load(), [=](Index i) { return x[i]; });
    if (threads.leader()) *mean = sum / static_cast<float>(rows.Load());
  }
};

struct RandomWords {
  template <typename Threads>
  STEPGRAPH_KERNEL static void Run(Threads threads, std::uint32_t* words, Index blocks,
                                   Random random) {
    threads.ForEach(blocks, [=](Index block) {
      const Words bits = threads.Bits(random, block);
      for (Index i = 0; i < 4; ++i) words[4 * block + i] = bits.at[i];
    });
  }
};

}  // namespace stepgraph::kernels

#pragma once

#include "stepgraph/internal/ops/kernel.h"

// Small kernels that stand for a user's own.
namespace stepgraph::kernels {

struct AddConstant {
  STEPGRAPH_KERNEL static void Run(auto threads, float* to, const float* from, float constant,
                                   Index n) {
    threads.ForEach(n, [=](Index i) { to[i] = from[i] + constant; });
  }
};

struct SubtractLive {
  STEPGRAPH_KERNEL static void Run(auto threads, float* value, LiveScalar amount) {
    if (threads.leader()) *value -= amount.Load();
  }
};

// log[0] counts the entries that follow it.
struct AppendToLog {
  STEPGRAPH_KERNEL static void Run(auto threads, float* log, const float* value) {
    if (threads.leader()) log[static_cast<Index>(++log[0])] = *value;
  }
};

struct Boxed {
  float* value;
  double amount;
};

struct AddBoxed {
  STEPGRAPH_KERNEL static void Run(auto threads, Boxed box) {
    if (threads.leader()) *box.value += static_cast<float>(box.amount);
  }
};

struct MeanOfLiveRows {
  STEPGRAPH_KERNEL static void Run(auto threads, float* mean, const float* x, LiveRows rows) {
    const float sum = threads.SumAll(rows.Load(), [=](Index i) { return x[i]; });
    if (threads.leader()) *mean = sum / static_cast<float>(rows.Load());
  }
};

struct RandomWords {
  STEPGRAPH_KERNEL static void Run(auto threads, std::uint32_t* words, Index blocks,
                                   Random random) {
    threads.ForEach(blocks, [=](Index block) {
      const Words bits = threads.Bits(random, block);
      for (Index i = 0; i < 4; ++i) words[4 * block + i] = bits.at[i];
    });
  }
};

}  // namespace stepgraph::kernels

#pragma once

#include <memory>
#include <vector>

// What the CPU's queues need to know of their process.
namespace stepgraph::cpu {

class Queue;

void RegisterQueue(const std::shared_ptr<Queue>& queue);
std::vector<std::shared_ptr<Queue>> LiveQueues();

// It is greater in a forked child than in its parent.
int ForkCount();

// If this thread calls exit, the queues will finish their work before any static object is
// destroyed, since kernels may use one, as oneDNN's do.
void FinishWorkAtExit();

}  // namespace stepgraph::cpu

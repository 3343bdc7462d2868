#include "process.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <mutex>

#include "queue.h"
#include "stepgraph/internal/capture_gate.h"

namespace stepgraph::cpu {
namespace {

// A kernel may be waiting for something that the exiting program will never do.
constexpr std::chrono::seconds kPatienceAtExit(10);

struct QueueList {
  std::mutex mutex;
  std::vector<std::weak_ptr<Queue>> queues;
};

// Never destroyed, as static objects may own streams.
QueueList& TheQueues() {
  static auto* const list = new QueueList;
  return *list;
}

void FinishQueues() {
  static std::atomic<bool> done = false;
  if (done.exchange(true) || internal::ThisThreadRunsStreamWork()) return;
  for (const auto& queue : LiveQueues()) queue->FinishUnlessStuck(kPatienceAtExit);
}

// `exit` destroys its thread's objects first, and then calls handlers and static destructors, the
// latest first. So a handler that is registered here precedes them all.
struct ExitWatch {
  ~ExitWatch() { std::atexit(FinishQueues); }
};

}  // namespace

void RegisterQueue(const std::shared_ptr<Queue>& queue) {
  QueueList& list = TheQueues();
  const std::lock_guard lock(list.mutex);
  std::erase_if(list.queues, [](const auto& entry) { return entry.expired(); });
  list.queues.push_back(queue);
}

std::vector<std::shared_ptr<Queue>> LiveQueues() {
  QueueList& list = TheQueues();
  const std::lock_guard lock(list.mutex);
  std::vector<std::shared_ptr<Queue>> live;
  for (const auto& entry : list.queues) {
    if (auto queue = entry.lock()) live.push_back(std::move(queue));
  }
  return live;
}

int ForkCount() {
  static std::atomic<int> forks = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks.load(std::memory_order_relaxed);
}

void FinishWorkAtExit() { thread_local const ExitWatch watch; }

}  // namespace stepgraph::cpu

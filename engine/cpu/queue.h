#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "process.h"
#include "stepgraph/engine/cpu_kernel.h"

namespace stepgraph::cpu {

// A bounded queue of kernels and the loop that runs them. Tasks are numbered from 1, and a task's
// number is how others wait for it.
class Queue {
 public:
  struct Task {
    internal::CpuKernel kernel{};
    std::shared_ptr<const void> keep_alive;  // What the kernel's arguments point to.
  };

  // Blocks while the queue is full, as a GPU's launch queue does.
  std::uint64_t Push(Task task);
  std::uint64_t last_pushed();

  // These throw kDeviceLost once a kernel has thrown.
  bool Reached(std::uint64_t task);
  void WaitFor(std::uint64_t task);

  // The worker thread's body. It returns once the queue is closed and empty.
  void Work();
  void Close();

  // Whether this process was forked since the queue was made, and so lacks its worker. Pushing then
  // throws, and so does waiting for a task that had not finished.
  bool orphaned() const { return forks_ != ForkCount(); }
  // Waits for the tasks pushed so far, but gives up on one that takes longer than `patience`.
  void FinishUnlessStuck(std::chrono::seconds patience);

 private:
  static constexpr std::uint64_t kCapacity = 1024;
  static constexpr std::uint64_t kNone = std::numeric_limits<std::uint64_t>::max();

  std::unique_lock<std::mutex> Lock();
  void RequireWorker() const;
  void Await(std::unique_lock<std::mutex>& lock, std::uint64_t task);
  void ThrowIfFailed() const;

  const int forks_ = ForkCount();
  std::mutex mutex_;
  std::condition_variable work_arrived_;
  std::condition_variable progressed_;
  std::vector<Task> ring_{kCapacity};
  std::uint64_t pushed_ = 0;
  std::uint64_t finished_ = 0;
  std::uint64_t awaited_ = kNone;  // The earliest task that a thread sleeps on.
  std::optional<std::string> failure_;
  bool closed_ = false;
};

// Runs a kernel. Whatever it throws becomes kDeviceLost, with the kernel's name.
void Invoke(const internal::CpuKernel& kernel);

}  // namespace stepgraph::cpu

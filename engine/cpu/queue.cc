#include "queue.h"

#include <algorithm>
#include <exception>

#include "stepgraph/internal/capture_gate.h"
#include "stepgraph/internal/require.h"

namespace stepgraph::cpu {

void Invoke(const internal::CpuKernel& kernel) {
  const auto fail = [&](const char* cause) {
    Fail(ErrorCode::kDeviceLost,
         "kernel %s failed: %s. Its stream runs nothing more; restart the process", kernel.name,
         cause);
  };
  try {
    kernel.invoke(kernel);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kDeviceLost) throw;  // Already named, by a graph or a wait.
    fail(error.what());
  } catch (const std::exception& error) {
    fail(error.what());
  } catch (...) {
    fail("it threw an exception of unknown type");
  }
}

std::uint64_t Queue::Push(Task task) {
  RequireWorker();
  FinishWorkAtExit();
  std::unique_lock lock(mutex_);
  // A full queue is left to drain by an eighth, so that the worker need not wake us for every task.
  while (pushed_ - finished_ == kCapacity) Await(lock, finished_ + kCapacity / 8);
  ring_[pushed_ % kCapacity] = std::move(task);
  const std::uint64_t number = ++pushed_;
  lock.unlock();
  work_arrived_.notify_one();
  return number;
}

std::uint64_t Queue::last_pushed() {
  const auto lock = Lock();
  return pushed_;
}

bool Queue::Reached(std::uint64_t task) {
  const auto lock = Lock();
  ThrowIfFailed();
  if (finished_ < task) RequireWorker();
  return finished_ >= task;
}

void Queue::WaitFor(std::uint64_t task) {
  auto lock = Lock();
  Await(lock, task);
  ThrowIfFailed();
}

void Queue::Work() {
  const internal::StreamWorkScope scope;
  std::unique_lock lock(mutex_);
  while (true) {
    work_arrived_.wait(lock, [&] { return closed_ || finished_ < pushed_; });
    if (finished_ == pushed_) return;
    Task& task = ring_[finished_ % kCapacity];
    const bool skip = failure_.has_value();
    lock.unlock();
    std::optional<std::string> failure;
    try {
      if (!skip) Invoke(task.kernel);
    } catch (const Error& error) {
      failure = error.what();
    }
    task.keep_alive.reset();
    lock.lock();
    if (failure) failure_ = std::move(failure);
    if (++finished_ >= awaited_) {
      awaited_ = kNone;
      progressed_.notify_all();
    }
  }
}

void Queue::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  work_arrived_.notify_one();
}

void Queue::FinishUnlessStuck(std::chrono::seconds patience) {
  if (orphaned()) return;
  std::unique_lock lock(mutex_);
  for (const std::uint64_t last = pushed_; finished_ < last;) {
    const std::uint64_t next = finished_ + 1;
    awaited_ = std::min(awaited_, next);
    if (!progressed_.wait_for(lock, patience, [&] { return finished_ >= next; })) return;
  }
}

// The worker may have held the mutex at the fork. Without it, nothing changes the queue any more.
std::unique_lock<std::mutex> Queue::Lock() {
  return orphaned() ? std::unique_lock<std::mutex>() : std::unique_lock(mutex_);
}

void Queue::RequireWorker() const {
  if (!orphaned()) return;
  Fail(
      ErrorCode::kUnavailable,
      "this process was forked after the stream was made, and a fork does not copy the thread that "
      "runs it. Fork before the first use of stepgraph, or start a new program in the child");
}

void Queue::Await(std::unique_lock<std::mutex>& lock, std::uint64_t task) {
  while (finished_ < task) {
    RequireWorker();
    awaited_ = std::min(awaited_, task);
    progressed_.wait(lock);
  }
}

void Queue::ThrowIfFailed() const {
  if (failure_) throw Error(ErrorCode::kDeviceLost, *failure_);
}

}  // namespace stepgraph::cpu

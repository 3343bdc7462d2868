#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "stepgraph/engine/event.h"
#include "stepgraph/engine/stream.h"

namespace stepgraph::internal {

// Ends the run if the host or the device waits too long for other ranks. Neither MPI nor NCCL
// would.
class Watchdog {
  using Clock = std::chrono::steady_clock;
  static constexpr Clock::time_point kNever = Clock::time_point::max();

 public:
  Watchdog(std::chrono::seconds timeout, void (*end_run)());
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  // The host waits while one lives.
  class HostWait {
   public:
    explicit HostWait(Watchdog& watchdog);
    HostWait(const HostWait&) = delete;
    HostWait& operator=(const HostWait&) = delete;
    ~HostWait() { deadline_ = outer_; }

   private:
    std::atomic<Clock::time_point>& deadline_;
    Clock::time_point outer_;
  };

  // All that is queued on the stream must finish in time.
  void Supervise(const Stream& stream);
  void set_rank(int rank) { rank_ = rank; }

 private:
  bool SleepUnlessStopped();  // False once the watchdog is being destroyed.
  void PollDevice();
  void EndRunIfLate() const;

  const std::chrono::seconds timeout_;
  void (*const end_run_)();
  std::atomic<int> rank_ = -1;
  std::atomic<Clock::time_point> host_deadline_ = kNever;
  std::atomic<Clock::time_point> device_deadline_ = kNever;

  std::mutex events_mutex_;
  std::optional<Event> latest_;   // The host records it after each step.
  std::optional<Event> watched_;  // An earlier `latest_`, which the deadline is for.
  bool latest_is_new_ = false;

  std::mutex stop_mutex_;
  std::condition_variable stop_;
  bool stopped_ = false;
  // Two, as a call to a device that hangs may hang too.
  std::thread poller_;
  std::thread timer_;
};

}  // namespace stepgraph::internal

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

// Ends the run if a rank waits too long for the others, which neither MPI nor NCCL would do. The
// host's deadline is set while a HostWait lives. The device's is set while work given to Supervise
// is unfinished. `poller_` polls an event and moves the device's deadline on, and `timer_` calls
// `end_run` once either has passed. They are two threads, as polling a hung device may hang too.
class Watchdog {
  using Clock = std::chrono::steady_clock;
  static constexpr Clock::time_point kNever = Clock::time_point::max();

 public:
  Watchdog(std::chrono::seconds timeout, void (*end_run)());
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  // Put one around each call that blocks on other ranks.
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

  // The work that is queued on the stream must finish within the timeout.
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
  std::thread poller_;
  std::thread timer_;
};

}  // namespace stepgraph::internal

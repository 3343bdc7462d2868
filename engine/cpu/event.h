#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "queue.h"
#include "stepgraph/internal/backend.h"

namespace stepgraph::cpu {

double SteadyMicroseconds();

// A point in a capture: for each stream, how many of its recorded kernels are ordered before it.
using Frontier = std::map<const internal::StreamImpl*, std::size_t>;

struct CpuCapture;

class CpuEvent final : public internal::EventImpl {
 public:
  bool Done() override;
  void Synchronize() override;
  double MicrosecondsSince(EventImpl& start) override;

  void RecordOn(const std::shared_ptr<Queue>& queue);
  void QueueWaitOn(Queue& waiter) const;
  bool queued() const { return queue_ != nullptr; }

  // Under capture an event is only a set of dependencies, and is never reached.
  void RecordIn(const std::shared_ptr<CpuCapture>& capture, Frontier frontier);
  bool captured() const { return captured_; }
  std::shared_ptr<CpuCapture> capture() const { return capture_.lock(); }
  const Frontier& frontier() const { return frontier_; }

 private:
  struct Stamp {
    std::mutex mutex;
    std::uint64_t serial = 0;
    double microseconds = 0;
  };
  static void SetStamp(Stamp* stamp, std::uint64_t serial);
  void RefuseIfCaptured() const;

  std::shared_ptr<Queue> queue_;
  std::uint64_t task_ = 0;
  std::uint64_t times_recorded_ = 0;
  std::shared_ptr<Stamp> stamp_ = std::make_shared<Stamp>();

  bool captured_ = false;
  std::weak_ptr<CpuCapture> capture_;
  Frontier frontier_;
};

}  // namespace stepgraph::cpu

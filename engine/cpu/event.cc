#include "event.h"

#include <chrono>

#include "stepgraph/internal/require.h"

namespace stepgraph::cpu {

double SteadyMicroseconds() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::micro>(now).count();
}

bool CpuEvent::Done() {
  RefuseIfCaptured();
  return !queue_ || queue_->Reached(task_);
}

void CpuEvent::Synchronize() {
  RefuseIfCaptured();
  if (queue_) queue_->WaitFor(task_);
}

double CpuEvent::MicrosecondsSince(EventImpl& start) {
  Require(Done() && start.Done(), "events can be timed only once they are done");
  return stamp_->microseconds - static_cast<CpuEvent&>(start).stamp_->microseconds;
}

void CpuEvent::RecordOn(const std::shared_ptr<Queue>& queue) {
  captured_ = false;
  queue_ = queue;
  task_ = timing ? queue->Push({internal::CpuKernel::Bind("SetStamp", SetStamp, stamp_.get(),
                                                          ++times_recorded_),
                                stamp_})
                 : queue->last_pushed();
}

void CpuEvent::QueueWaitOn(Queue& waiter) const {
  if (!queue_ || queue_.get() == &waiter) return;
  const auto wait = +[](Queue* queue, std::uint64_t task) { queue->WaitFor(task); };
  waiter.Push({internal::CpuKernel::Bind("WaitForTask", wait, queue_.get(), task_), queue_});
}

void CpuEvent::RecordIn(const std::shared_ptr<CpuCapture>& capture, Frontier frontier) {
  captured_ = true;
  queue_ = nullptr;
  capture_ = capture;
  frontier_ = std::move(frontier);
}

void CpuEvent::SetStamp(Stamp* stamp, std::uint64_t serial) {
  const double now = SteadyMicroseconds();
  const std::lock_guard lock(stamp->mutex);
  if (serial < stamp->serial) return;  // A later Record ran first, on a faster stream.
  stamp->serial = serial;
  stamp->microseconds = now;
}

void CpuEvent::RefuseIfCaptured() const {
  if (!captured_) return;
  Fail(ErrorCode::kCapture,
       "an event recorded during a capture only orders the graph's work, and "
       "is never reached. Record one after the launch instead");
}

}  // namespace stepgraph::cpu

#include "stepgraph/internal/stream_use.h"

#include <thread>

#include "stepgraph/internal/backend.h"
#include "stepgraph/internal/capture_gate.h"
#include "stepgraph/internal/require.h"

namespace stepgraph::internal {
namespace {

thread_local StreamUse* innermost_use = nullptr;

bool AnotherThreadRecords(const StreamImpl& stream) {
  const std::thread::id recorder = stream.recorder;
  return recorder != std::thread::id() && recorder != std::this_thread::get_id();
}

[[noreturn]] void RefuseSecondThread() {
  Reject(
      "two threads are using one stream, while one of them records a step on it. A Step or "
      "GraphCache that is given a device, and every op outside a step, uses the device's default "
      "stream: give each thread's step its own, from device.NewStream()");
}

}  // namespace

// Each side announces itself before it looks for the other, so one of them must see the other.
StreamUse::StreamUse(const Stream& stream) : stream_(stream.impl()), outer_(innermost_use) {
  RefuseInStreamWork("using a stream");
  ++stream_.users;
  if (AnotherThreadRecords(stream_)) {
    --stream_.users;
    RefuseSecondThread();
  }
  innermost_use = this;
}

StreamUse::~StreamUse() {
  innermost_use = outer_;
  --stream_.users;
}

StreamRecording::StreamRecording(const Stream& stream) : stream_(stream.impl()) {
  std::thread::id nobody;
  if (!stream_.recorder.compare_exchange_strong(nobody, std::this_thread::get_id())) {
    RefuseSecondThread();
  }
  int others = stream_.users;
  for (const StreamUse* use = innermost_use; use != nullptr; use = use->outer_) {
    others -= &use->stream_ == &stream_ ? 1 : 0;
  }
  if (others > 0) {
    stream_.recorder = std::thread::id();
    RefuseSecondThread();
  }
  stream_.recorded_from_another_thread = false;
}

StreamRecording::~StreamRecording() { stream_.recorder = std::thread::id(); }

StreamImpl& ForQueueing(const Stream& stream) {
  RefuseInStreamWork("queueing work");
  StreamImpl& impl = stream.impl();
  if (AnotherThreadRecords(impl)) impl.recorded_from_another_thread = true;
  return impl;
}

}  // namespace stepgraph::internal

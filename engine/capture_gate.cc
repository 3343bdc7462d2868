#include "stepgraph/internal/capture_gate.h"

#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <utility>
#include <vector>

#include "stepgraph/engine/handle.h"
#include "stepgraph/internal/require.h"

namespace stepgraph::internal {
namespace {

struct Gate {
  std::mutex mutex;
  std::condition_variable changed;
  int captures = 0;
  int exclusions = 0;
  std::vector<Resource*> deferred;
};

thread_local bool capturing = false;
thread_local bool in_stream_work = false;
thread_local KeepAlive* innermost_keeper = nullptr;

// Much CUDA code calls exit() on any error, which would leave its user without our explanation.
void ExplainExitInCapture() {
  if (!capturing) return;
  std::fputs(
      "stepgraph: the program exited while a step was being recorded. The likely cause is a call "
      "that cannot be recorded: a synchronization, cudaMalloc, cudaFree, a synchronous cudaMemcpy, "
      "or a launch without its stream. Move it out of the step, or set STEPGRAPH_MODE=eager.\n",
      stderr);
}

// Never destroyed: static objects release their resources after this file's statics are gone.
Gate& TheGate() {
  static Gate* const gate = [] {
    std::atexit(ExplainExitInCapture);
    return new Gate;
  }();
  return *gate;
}

void EndExclusion() {
  Gate& gate = TheGate();
  const std::lock_guard lock(gate.mutex);
  if (--gate.exclusions == 0) gate.changed.notify_all();
}

}  // namespace

void RefuseMovedFrom() { Reject("an object of stepgraph's was used after it was moved from"); }

void Release::operator()(Resource* resource) const noexcept {
  for (KeepAlive* keeper = innermost_keeper; keeper != nullptr; keeper = keeper->outer_) {
    if (keeper->resource_ != resource) continue;
    keeper->released_ = true;
    return;
  }
  Gate& gate = TheGate();
  std::vector<Resource*> deferred;
  {
    const std::lock_guard lock(gate.mutex);
    if (gate.captures > 0 || in_stream_work) {
      gate.deferred.push_back(resource);
      return;
    }
    deferred.swap(gate.deferred);
    ++gate.exclusions;
  }
  for (const Resource* earlier : deferred) delete earlier;
  delete resource;
  EndExclusion();
}

CaptureScope::CaptureScope() {
  RefuseInStreamWork("a capture");
  if (capturing) {
    Fail(ErrorCode::kCapture,
         "a capture cannot start inside another: record the inner work as "
         "part of the outer step");
  }
  Gate& gate = TheGate();
  std::unique_lock lock(gate.mutex);
  gate.changed.wait(lock, [&] { return gate.exclusions == 0; });
  ++gate.captures;
  capturing = true;
}

CaptureScope::~CaptureScope() {
  capturing = false;
  Gate& gate = TheGate();
  std::vector<Resource*> deferred;
  {
    const std::lock_guard lock(gate.mutex);
    if (--gate.captures > 0) return;
    deferred.swap(gate.deferred);
    ++gate.exclusions;
    gate.changed.notify_all();
  }
  for (const Resource* resource : deferred) delete resource;
  EndExclusion();
}

NoCaptureScope::NoCaptureScope() {
  Gate& gate = TheGate();
  std::unique_lock lock(gate.mutex);
  gate.changed.wait(lock, [&] { return gate.captures == 0; });
  ++gate.exclusions;
}

NoCaptureScope::~NoCaptureScope() { EndExclusion(); }

KeepAlive::KeepAlive(Resource& resource)
    : resource_(&resource), outer_(std::exchange(innermost_keeper, this)) {}

KeepAlive::~KeepAlive() {
  innermost_keeper = outer_;
  if (released_) Release()(resource_);
}

StreamWorkScope::StreamWorkScope() { in_stream_work = true; }
StreamWorkScope::~StreamWorkScope() { in_stream_work = false; }

bool ThisThreadIsCapturing() { return capturing; }
bool ThisThreadRunsStreamWork() { return in_stream_work; }

void RefuseInStreamWork(const char* what) {
  if (!in_stream_work) return;
  Reject(
      "%s is not allowed in a stream's callback or a CPU kernel, as the stream is waiting for that "
      "to return. Do it on your own thread, as from OnStep",
      what);
}

void RequireMayWait(const char* what, std::source_location where) {
  RefuseInStreamWork(what);
  if (!capturing) return;
  Fail(ErrorCode::kCapture,
       "%s:%d: %s needs the device's progress, but the step is being recorded and nothing is "
       "running. Decide on the device, or make the value an output and read it after the step",
       where.file_name(), where.line(), what);
}

void RequireMayAllocate(std::source_location where) {
  RefuseInStreamWork("allocating device memory");
  if (!capturing) return;
  Fail(ErrorCode::kCapture,
       "%s:%d: memory cannot be allocated while a step is being recorded. Allocate it beforehand, "
       "or use the step's Scratch",
       where.file_name(), where.line());
}

}  // namespace stepgraph::internal

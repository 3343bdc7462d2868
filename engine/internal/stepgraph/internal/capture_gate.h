#pragma once

#include <source_location>

#include "stepgraph/engine/handle.h"

// The capture gate. A free or a device-wide wait can break a CUDA capture, even from another
// thread, so the process keeps them apart. It is always in one of three states:
// - Idle.
// - Capturing: some thread has a CaptureScope. A Resource that is released now (handle.h) is
//   deleted when the last capture ends, and a NoCaptureScope waits for that.
// - Excluding: a Resource is being deleted, or a NoCaptureScope lives. A new capture waits.
namespace stepgraph::internal {

// Marks this thread as capturing. Throws kCapture if it already is.
class CaptureScope {
 public:
  CaptureScope();
  CaptureScope(const CaptureScope&) = delete;
  CaptureScope& operator=(const CaptureScope&) = delete;
  ~CaptureScope();
};

// Waits until no thread is capturing, and holds off new captures while it lives.
class NoCaptureScope {
 public:
  NoCaptureScope();
  NoCaptureScope(const NoCaptureScope&) = delete;
  NoCaptureScope& operator=(const NoCaptureScope&) = delete;
  ~NoCaptureScope();
};

// For a function that calls the user's code, which may destroy the function's own object. If this
// thread releases the resource meanwhile, it is deleted when the scope ends.
class KeepAlive {
 public:
  explicit KeepAlive(Resource& resource);
  KeepAlive(const KeepAlive&) = delete;
  KeepAlive& operator=(const KeepAlive&) = delete;
  ~KeepAlive();

 private:
  friend Release;

  Resource* resource_;
  KeepAlive* outer_;
  bool released_ = false;
};

// Marks this thread as running a stream's work: a callback, or a CPU kernel. A wait for the device
// would then be one for itself, so a Resource that it releases is deleted with the next that
// another thread releases.
class StreamWorkScope {
 public:
  StreamWorkScope();
  StreamWorkScope(const StreamWorkScope&) = delete;
  StreamWorkScope& operator=(const StreamWorkScope&) = delete;
  ~StreamWorkScope();
};

bool ThisThreadIsCapturing();
bool ThisThreadRunsStreamWork();

// Throws kInvalidArgument if this thread runs a stream's work.
void RefuseInStreamWork(const char* what);

// These do the same, and throw kCapture, with the remedy, if this thread is capturing.
void RequireMayWait(const char* what, std::source_location where);
void RequireMayAllocate(std::source_location where);

}  // namespace stepgraph::internal

#pragma once

#include <source_location>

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

bool ThisThreadIsCapturing();

// These throw kCapture, with the remedy, if this thread is capturing.
void RefuseWaitInCapture(const char* what, std::source_location where);
void RefuseAllocationInCapture(std::source_location where);

}  // namespace stepgraph::internal

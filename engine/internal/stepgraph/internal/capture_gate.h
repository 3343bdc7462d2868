#pragma once

#include <source_location>

// Keeps captures apart from what would break them: frees and device-wide waits, on any thread.
namespace stepgraph::internal {

// Marks this thread as capturing. Resources released meanwhile are deleted after the last capture.
class CaptureScope {
 public:
  CaptureScope();
  CaptureScope(const CaptureScope&) = delete;
  CaptureScope& operator=(const CaptureScope&) = delete;
  ~CaptureScope();
};

// Waits until no thread is capturing, and keeps it so.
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

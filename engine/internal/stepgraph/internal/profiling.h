#pragma once

#include <cstdint>
#include <string_view>

namespace stepgraph::internal {

class StreamImpl;

// Steps counted from 1, both included.
struct StepRange {
  std::uint64_t first = 1;
  std::uint64_t last = ~std::uint64_t{0};
};

// "A:B", where either may be left out. Throws, naming `what`.
StepRange ParseStepRange(std::string_view what, std::string_view text);

// Whether Nsight, or another tool that NVIDIA's libraries load, started this process.
bool UnderProfiler();

// Ranges are in the NVTX domain "stepgraph", on any device. A build without CUDA has no NVTX.
// A `number` other than 0 is the range's payload, so that all steps can share one name.
void PushRange(const char* name, std::uint64_t number = 0);
void PopRange();

// A range of this thread's.
class ProfilerRange {
 public:
  explicit ProfilerRange(const char* name, std::uint64_t number = 0) { PushRange(name, number); }
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
  ~ProfilerRange() { PopRange(); }
};

// The same range around the work that is queued meanwhile, where a thread of ours runs that work.
class QueuedRange {
 public:
  QueuedRange(StreamImpl& stream, const char* name, std::uint64_t number = 0);
  QueuedRange(const QueuedRange&) = delete;
  QueuedRange& operator=(const QueuedRange&) = delete;
  ~QueuedRange();

 private:
  StreamImpl& stream_;
};

// The name of the range that `stepgraph profile --steps` has nsys wait for.
inline constexpr const char* kWindowRange = "stepgraph window";

// Any thread may end this one.
std::uint64_t StartWindowRange();
void EndWindowRange(std::uint64_t range);

}  // namespace stepgraph::internal

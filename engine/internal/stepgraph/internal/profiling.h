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

// A range on the calling thread, for as long as this lives.
class ProfilerRange {
 public:
  explicit ProfilerRange(const char* name, std::uint64_t number = 0) { PushRange(name, number); }
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
  ~ProfilerRange() { PopRange(); }
};

// A range on a CPU stream's worker thread, around the work that is queued while this lives.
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

// The range named kWindowRange. Unlike the others, it may be ended from any thread.
std::uint64_t StartWindowRange();
void EndWindowRange(std::uint64_t range);

}  // namespace stepgraph::internal

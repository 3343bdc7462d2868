#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "stepgraph/engine/ranks.h"

namespace stepgraph::internal {

// Two or more processes. All must make each call, and each ends the run if they do not in time.
class RanksImpl : public Resource {
 public:
  virtual void AllReduce(const Stream& stream, float* values, std::int64_t count) = 0;
  // Work that was just queued needs the other ranks, and must finish in time.
  virtual void Supervise(const Stream& stream) = 0;

  // These are between the hosts, and block.
  enum class By : std::uint8_t { kSum, kMax };
  virtual void Combine(std::span<std::uint64_t> values, By by) = 0;
  virtual std::string Broadcast(std::string text, int from) = 0;
  virtual std::vector<std::string> Gather(std::string_view text) = 0;  // For rank 0 alone.
  // Lets rank 0 take as long as it needs to get here.
  virtual void AwaitFirst() = 0;

  int rank = 0;
  int count = 1;
  int local_rank = 0;
  int local_count = 1;
  bool recording_together = false;
  // Each step tells all ranks whether any wants to stop, so that they do so after the same one.
  bool wants_to_stop = false;
  bool stopping = false;
};

}  // namespace stepgraph::internal

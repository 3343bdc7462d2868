#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "stepgraph/engine/ranks.h"

namespace stepgraph::internal {

// A group of two or more processes, implemented in ranks/. Their hosts exchange small messages, and
// their devices sum arrays on a stream. Every rank must make the same calls in the same order, or
// the others would wait for ever. So a watchdog (ranks/watchdog.h) ends the run after a timeout.
class RanksImpl : public Resource {
 public:
  virtual void AllReduce(const Stream& stream, float* values, std::int64_t count) = 0;
  // The work just queued on `stream` needs the other ranks, and must finish within the timeout.
  virtual void Supervise(const Stream& stream) = 0;

  // The calls below are between the hosts, and block.

  enum class By : std::uint8_t { kSum, kMax };
  // Replaces each value with its sum or maximum over all ranks.
  virtual void Combine(std::span<std::uint64_t> values, By by) = 0;
  virtual std::string Broadcast(std::string text, int from) = 0;
  virtual std::vector<std::string> Gather(std::string_view text) = 0;  // Empty except on rank 0.
  // A barrier at which only rank 0 can time out, so it may take any time to write the results.
  virtual void AwaitFirst() = 0;

  int rank = 0;
  int count = 1;
  int local_rank = 0;
  int local_count = 1;
  // True during a capture that all ranks have agreed to make. Only then may AllReduce be recorded.
  bool recording_together = false;
  // A rank sets `wants_to_stop` when it is interrupted. Each step then sets `stopping` on every
  // rank if any wants to, so that all stop after the same step.
  bool wants_to_stop = false;
  bool stopping = false;
};

}  // namespace stepgraph::internal

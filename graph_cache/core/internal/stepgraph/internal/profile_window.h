#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "stepgraph/graph_cache/ledger.h"
#include "stepgraph/internal/profiling.h"

namespace stepgraph::internal {

// The steps that STEPGRAPH_PROFILE_STEPS names, for a profiler or for the file in STEPGRAPH_TRACE.
// A process has one window, which goes to the first cache that reaches its first step.
class ProfileWindow {
 public:
  // Null if neither variable is set.
  static std::unique_ptr<ProfileWindow> FromEnvironment();

  // Whether the window starts at this step, and no other cache has claimed it.
  bool ClaimAt(std::uint64_t step) const;
  void Open();
  bool EndsAt(std::uint64_t step) const { return open_ && step == range_.last; }
  bool open() const { return open_; }
  bool for_profiler() const { return trace_path_.empty(); }
  // Writes the trace, if one is wanted. The window's steps must have been posted to the ledger.
  void Close(const Ledger& ledger);

 private:
  StepRange range_;
  std::string trace_path_;
  bool open_ = false;
  std::uint64_t nvtx_range_ = 0;
};

// ToTrace, for these steps alone.
std::string TraceOf(const Ledger& ledger, StepRange steps);

}  // namespace stepgraph::internal

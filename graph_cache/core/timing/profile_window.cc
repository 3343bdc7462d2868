#include "stepgraph/internal/profile_window.h"

#include <atomic>
#include <cstdlib>

#include "stepgraph/internal/files.h"

namespace stepgraph::internal {

std::unique_ptr<ProfileWindow> ProfileWindow::FromEnvironment() {
  const char* steps = std::getenv("STEPGRAPH_PROFILE_STEPS");
  const char* trace = std::getenv("STEPGRAPH_TRACE");
  if (steps == nullptr && trace == nullptr) return nullptr;
  auto window = std::make_unique<ProfileWindow>();
  if (steps != nullptr) window->range_ = ParseStepRange("STEPGRAPH_PROFILE_STEPS", steps);
  if (trace != nullptr) window->trace_path_ = trace;
  return window;
}

bool ProfileWindow::ClaimAt(std::uint64_t step) const {
  static std::atomic<bool> taken = false;
  return step == range_.first && !taken.exchange(true);
}

void ProfileWindow::Open() {
  open_ = true;
  nvtx_range_ = StartWindowRange();
}

void ProfileWindow::Close(const Ledger& ledger) {
  open_ = false;
  EndWindowRange(nvtx_range_);
  if (trace_path_.empty()) return;
  OutputFile file(trace_path_);
  file.Write(TraceOf(ledger, range_));
  file.Commit();
}

}  // namespace stepgraph::internal

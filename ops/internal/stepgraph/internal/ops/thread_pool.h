#pragma once

#include <cstdint>

#include "stepgraph/engine/function_ref.h"

// The CPU's kernels share one pool of worker threads, which start on demand and never end. A job is
// cut into numbered shares. The caller and the workers each claim whichever shares are still
// unclaimed, and the call returns when all are done, so a share may use the caller's memory. The
// pool takes one job at a time: a caller that finds it busy runs all of its shares itself. Between
// jobs, a worker spins briefly and then sleeps.
namespace stepgraph::kernels {

// Into how many shares to cut n items of `cost` simple operations each. It depends on the thread
// limit, and never on which threads are free, so results repeat.
std::int64_t SharesFor(std::int64_t n, std::int64_t cost);

// Calls share(0) to share(shares - 1), and rethrows a failure. Inside a share, subnormal numbers
// count as zero, and libraries that use OpenMP keep to one thread.
void RunShares(std::int64_t shares, FunctionRef<void(std::int64_t)> share);

// Calls chunk(begin, end) for each share of 0 to n.
inline void SplitAmongThreads(std::int64_t n, std::int64_t cost,
                              FunctionRef<void(std::int64_t, std::int64_t)> chunk) {
  const std::int64_t shares = SharesFor(n, cost);
  RunShares(shares, [&](std::int64_t i) { chunk(n * i / shares, n * (i + 1) / shares); });
}

}  // namespace stepgraph::kernels

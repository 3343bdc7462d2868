#pragma once

#include <cstdint>

#include "stepgraph/engine/function_ref.h"

namespace stepgraph::kernels {

// Into how many shares to cut n items of `cost` simple operations each. It depends on the thread
// limit, and never on which threads are free, so results repeat.
std::int64_t SharesFor(std::int64_t n, std::int64_t cost);

// Calls share(0) to share(shares - 1), side by side where threads are free, and rethrows a failure.
// Inside a share, subnormal numbers count as zero, and libraries keep to one thread.
void RunShares(std::int64_t shares, FunctionRef<void(std::int64_t)> share);

// Calls chunk(begin, end) for each share of 0 to n.
inline void SplitAmongThreads(std::int64_t n, std::int64_t cost,
                              FunctionRef<void(std::int64_t, std::int64_t)> chunk) {
  const std::int64_t shares = SharesFor(n, cost);
  RunShares(shares, [&](std::int64_t i) { chunk(n * i / shares, n * (i + 1) / shares); });
}

}  // namespace stepgraph::kernels

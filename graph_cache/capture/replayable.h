#pragma once

#include <span>

#include "stepgraph/internal/node.h"

namespace stepgraph::internal {

// Throws kCapture if replaying this recording would be wrong whatever the caller does next: it is
// empty, copies pageable memory, or leaks a stream-ordered allocation.
void RequireReplayable(std::span<const Node> nodes);

}  // namespace stepgraph::internal

#pragma once

#include <span>
#include <string>
#include <vector>

#include "stepgraph/internal/node.h"

namespace stepgraph::internal {

// Throws kCapture if replaying this recording would be wrong whatever the caller does next: it is
// empty, copies pageable memory, or leaks a stream-ordered allocation.
void RequireReplayable(std::span<const Node> nodes);

struct AuditFindings {
  std::string error;                 // The first certain difference, with its remedy; or empty.
  std::vector<std::string> doubts;   // Differences that may be harmless.
  std::vector<std::string> skipped;  // Nodes that could not be read.
};

// Compares a graph with a later recording of the same key.
AuditFindings Compare(std::span<const Node> graph, std::span<const Node> now);

}  // namespace stepgraph::internal

#pragma once

#include <span>

#include "findings.h"
#include "stepgraph/internal/node.h"

namespace stepgraph::internal {

// Compares a graph with a later recording of the same key, and finds every launch size and argument
// that differs. It stops where the two no longer have the same nodes.
AuditFindings Compare(std::span<const Node> graph, std::span<const Node> now,
                      bool two_threads_recorded);

}  // namespace stepgraph::internal

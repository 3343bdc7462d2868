#pragma once

#include <cstdint>
#include <optional>

#include "stepgraph/engine/error.h"
#include "stepgraph/graph_cache/ledger.h"
#include "stepgraph/internal/key.h"
#include "stepgraph/internal/ranks_impl.h"

// If a graph holds a collective, every rank must launch the graph that it captured in the same
// step. These functions keep the ranks' caches alike. Each blocks until all ranks have called it.
namespace stepgraph::internal {

// Adds a hash of all ranks' keys, so that a new shape on one is a new key on all. The same message
// tells every rank whether any wants to stop.
void JoinKeys(RanksImpl& ranks, Key& key);

struct Votes {
  bool unanimous;
  bool any_eager;
  bool any_audit;  // The ranks that would only replay must then audit too.
};
// `graph` is the number of the call that captured this rank's graph.
Votes Vote(RanksImpl& ranks, StepMode mode, std::uint64_t graph);

// The error of the first rank that has one, with its rank in the message.
std::optional<Error> FirstFailure(RanksImpl& ranks, const std::optional<Error>& mine);

}  // namespace stepgraph::internal

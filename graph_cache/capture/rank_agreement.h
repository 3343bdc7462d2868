#pragma once

#include <cstdint>
#include <optional>

#include "stepgraph/engine/error.h"
#include "stepgraph/graph_cache/ledger.h"
#include "stepgraph/internal/key.h"
#include "stepgraph/internal/ranks_impl.h"

// A graph with a collective may be launched only beside those that were captured with it. These
// keep the ranks' caches in step. Each blocks until all ranks have called it.
namespace stepgraph::internal {

// Adds a field that stands for all ranks' keys, so that a new shape on one is a new key on all.
void JoinKeys(RanksImpl& ranks, Key& key);

struct Votes {
  bool unanimous;
  bool any_eager;
  bool any_audit;  // Those who would only replay must then audit too.
};
// `graph` tells the graphs that were captured in one step from all others.
Votes Vote(RanksImpl& ranks, StepMode mode, std::uint64_t graph);

// The error of the first rank that has one, with its rank in the message.
std::optional<Error> FirstFailure(RanksImpl& ranks, const std::optional<Error>& mine);

}  // namespace stepgraph::internal

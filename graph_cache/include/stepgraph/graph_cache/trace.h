#pragma once

/// @file
/// A timeline of the recent steps.

#include <string>

#include "stepgraph/graph_cache/ledger.h"

namespace stepgraph {

/// The ledger's recent steps in Chrome's trace format, which Perfetto opens: lanes for the host,
/// the copies and the device, on the host's clock. The copies' lane needs Options::time_copies.
std::string ToTrace(const Ledger& ledger);

}  // namespace stepgraph

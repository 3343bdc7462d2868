#pragma once

/// @file
/// Named parts of a step.

#include <string>

#include "stepgraph/engine/function_ref.h"
#include "stepgraph/engine/stream.h"

namespace stepgraph {

/// Calls `part`, and names what it queues on `stream`, for profilers and for the ledger. Regions
/// may nest. With Options::time_regions, every step reports each region's device time, which costs
/// a tiny kernel at either end; otherwise nothing is queued.
void Region(const Stream& stream, const std::string& name, FunctionRef<void()> part);

}  // namespace stepgraph

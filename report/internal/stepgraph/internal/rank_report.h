#pragma once

#include <string>

#include "stepgraph/engine/ranks.h"
#include "stepgraph/report/export.h"

// All ranks must call these, and only rank 0 gets the outcome. They also work with one rank.
namespace stepgraph {

inline constexpr const char* kAllReduceRegion = "all-reduce";

// Adds each rank's computation and communication to the run, and names a straggler in the notes.
void CompareRanks(const Ranks& ranks, Summary& summary, RunInfo& run);

// Like ToTrace, but with each rank as a process of its own.
std::string TraceOfRanks(const Ranks& ranks, const Ledger& ledger);

}  // namespace stepgraph

#pragma once

#include "stepgraph/report/summary.h"

namespace stepgraph::internal {

// Gives a key its verdict, advice and break-even, from times that the device's events measured.
KeySummary Judge(const KeyStats& stats);

// Replaces the verdict of steps that only the host timed, as Python's are on the CPU. Their
// `execute` runs from the call to its completion, so it cannot show whether a device was idle.
void JudgeFromHost(KeySummary& key);

}  // namespace stepgraph::internal

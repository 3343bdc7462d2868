#pragma once

#include "stepgraph/report/summary.h"

namespace stepgraph::internal {

KeySummary Judge(const KeyStats& stats);

}  // namespace stepgraph::internal

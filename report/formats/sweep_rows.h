#pragma once

#include <string>
#include <vector>

#include "document.h"

namespace stepgraph::internal {

using Rows = std::vector<std::vector<std::string>>;

// False for a sweep of steps that were only timed, as another framework's are.
bool HasGraphs(const Json& report);

// A sweep's tables, each with its headings first: one-off costs, replays, and eager steps. Without
// graphs there is one.
std::vector<Rows> SweepRows(const Json& report);

}  // namespace stepgraph::internal

#pragma once

#include "stepgraph/graph_cache/options.h"

namespace stepgraph::internal {

// Checks the options, and lets the STEPGRAPH_ variables overrule them.
Options ResolveOptions(Options options);

// Whether STEPGRAPH_CHECK is 1.
bool EnvironmentAuditsAlways();

}  // namespace stepgraph::internal

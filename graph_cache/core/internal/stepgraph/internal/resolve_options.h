#pragma once

#include "stepgraph/graph_cache/options.h"

namespace stepgraph::internal {

// Checks the options, and applies the environment's.
Options ResolveOptions(Options options);

}  // namespace stepgraph::internal

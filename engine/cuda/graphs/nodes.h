#pragma once

#include <cuda_runtime_api.h>

#include <vector>

#include "stepgraph/internal/node.h"

namespace stepgraph::cuda {

// What each node froze, in dependency order, with child graphs laid out in place.
std::vector<internal::Node> ReadNodes(cudaGraph_t graph);

}  // namespace stepgraph::cuda

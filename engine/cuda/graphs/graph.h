#pragma once

#include <memory>

#include "owned.h"
#include "stepgraph/internal/backend.h"

namespace stepgraph::cuda {

std::unique_ptr<internal::GraphImpl> MakeGraph(OwnedGraph graph, int ordinal);

}  // namespace stepgraph::cuda

#pragma once

#include <string>
#include <vector>

#include "stepgraph/internal/cli/dataset.h"

namespace stepgraph::cli {

// A sentence on each column of features whose values are not finite, or look wrongly scaled.
std::vector<std::string> DoubtsAboutScales(const Dataset& dataset);

}  // namespace stepgraph::cli

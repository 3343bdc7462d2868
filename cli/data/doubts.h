#pragma once

#include <string>
#include <vector>

#include "stepgraph/internal/cli/dataset.h"

namespace stepgraph::cli {

// A sentence on each column that can be trained on, and is unlikely to be what was meant: features
// that are not finite or look wrongly scaled, and tokens whose targets are shifted wrongly.
std::vector<std::string> DoubtsAbout(const Dataset& dataset);

}  // namespace stepgraph::cli

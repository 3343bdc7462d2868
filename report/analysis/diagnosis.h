#pragma once

#include <string>
#include <vector>

#include "formats/document.h"

namespace stepgraph::internal {

// What a sweep's points show, in sentences: cliffs, growth, the best batch size, and doubts.
std::vector<std::string> Diagnose(const std::string& parameter, const Json& points);

}  // namespace stepgraph::internal

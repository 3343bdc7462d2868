#pragma once

#include <cstdint>
#include <string>

#include "stepgraph/internal/cli/dataset.h"

namespace stepgraph::cli {

// A text file as two columns of bytes, of which the second is the first moved on by one. Each line
// with its newline is a sample, or several if it is longer than `context`. Empty lines are left
// out.
Split ReadText(const std::string& path, const std::string& inputs, const std::string& targets,
               std::int64_t vocabulary, std::int64_t context);

}  // namespace stepgraph::cli

#pragma once

#include <cstdint>
#include <string>

#include "stepgraph/internal/cli/dataset.h"

namespace stepgraph::cli {

// Reads a text file as two columns: its bytes as inputs, and the byte after each as its target.
// Each non-empty line is a sample, or several if it is longer than `context`.
Split ReadText(const std::string& path, const std::string& inputs, const std::string& targets,
               std::int64_t vocabulary, std::int64_t context);

}  // namespace stepgraph::cli

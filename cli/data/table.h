#pragma once

#include <filesystem>

#include "stepgraph/internal/cli/source.h"

namespace stepgraph::cli {

// Reads a CSV or TSV file as "y", its label column if it has one, and "x", all other columns.
// `names` may choose the columns of either, and that choice is then the array's name.
Arrays OpenTable(const std::filesystem::path& path, const NameMap& names);

}  // namespace stepgraph::cli

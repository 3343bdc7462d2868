#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "stepgraph/internal/cli/source.h"

namespace stepgraph::cli {

// The names of the columns that were read.
struct TableColumns {
  std::vector<std::string> features;
  std::vector<std::string> label;  // One or none.
};

// Reads a CSV or TSV file as "y", its label column if it has one, and "x", all other columns.
// `names` may choose the columns of either, and that choice is then the array's name. `chosen` is
// filled if it is empty; otherwise it is followed, so that several tables have the same columns.
Arrays OpenTable(const std::filesystem::path& path, const NameMap& names, TableColumns& chosen);

}  // namespace stepgraph::cli

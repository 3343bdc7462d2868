#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stepgraph/engine/function_ref.h"

namespace stepgraph::cli {

struct TableRow {
  std::int64_t number;             // As a spreadsheet shows it: from 1, and counting empty rows.
  std::vector<std::string> cells;  // Without the empty ones at the end.
};

// Calls `visit` for each row that is not empty, until it returns false. Returns the number of the
// last row if that has a quote which is never closed, and so has taken in all the rest.
std::optional<std::int64_t> ForEachRow(const std::string& name, std::string_view text,
                                       char delimiter, FunctionRef<bool(const TableRow&)> visit);

}  // namespace stepgraph::cli

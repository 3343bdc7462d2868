#include "csv_rows.h"

#include <absl/cleanup/cleanup.h>
#include <csv.h>

#include <new>
#include <utility>

#include "stepgraph/internal/require.h"

namespace stepgraph::cli {
namespace {

// Not strict, as a title may have a quote in it, such as for inches.
constexpr unsigned char kOptions = CSV_REPALL_NL | CSV_APPEND_NULL;
constexpr std::size_t kChunkBytes = 64 << 10;
constexpr std::size_t kMostColumns = 1 << 20;

// Gathers the rows that libcsv finds in a chunk, so that no refusal is thrown through its code.
struct FoundRows {
  static void EndCell(void* text, std::size_t size, void* self) {
    static_cast<FoundRows*>(self)->open.cells.emplace_back(static_cast<char*>(text), size);
  }

  static void EndRow(int ending, void* self) {
    auto& [finished, open, last_ending] = *static_cast<FoundRows*>(self);
    if (std::exchange(last_ending, ending) == '\r' && ending == '\n' && open.cells.empty()) return;
    while (!open.cells.empty() && open.cells.back().empty()) open.cells.pop_back();
    const std::int64_t next = open.number + 1;
    if (!open.cells.empty()) finished.push_back(std::move(open));
    open = {next, {}};
  }

  std::vector<TableRow> finished;
  TableRow open{1, {}};
  int last_ending = 0;
};

}  // namespace

std::optional<std::int64_t> ForEachRow(const std::string& name, std::string_view text,
                                       char delimiter, FunctionRef<bool(const TableRow&)> visit) {
  csv_parser parser{};
  csv_init(&parser, kOptions);
  const absl::Cleanup release = [&] { csv_free(&parser); };
  csv_set_delim(&parser, static_cast<unsigned char>(delimiter));
  csv_set_blk_size(&parser, kChunkBytes);
  FoundRows rows;
  std::optional<std::int64_t> unclosed;
  for (bool is_last = false; !is_last; rows.finished.clear()) {
    const std::string_view chunk = text.substr(0, kChunkBytes);
    text.remove_prefix(chunk.size());
    is_last = text.empty();
    if (csv_parse(&parser, chunk.data(), chunk.size(), FoundRows::EndCell, FoundRows::EndRow,
                  &rows) != chunk.size()) {
      throw std::bad_alloc();
    }
    if (is_last) {
      csv_set_opts(&parser, kOptions | CSV_STRICT | CSV_STRICT_FINI);
      if (csv_fini(&parser, FoundRows::EndCell, FoundRows::EndRow, &rows) != 0) {
        unclosed = rows.open.number;
      }
    }
    Require(rows.open.cells.size() <= kMostColumns, "%s: row %d has over %d columns", name,
            rows.open.number, kMostColumns);
    for (const TableRow& row : rows.finished) {
      if (!visit(row)) return std::nullopt;
    }
  }
  return unclosed;
}

}  // namespace stepgraph::cli

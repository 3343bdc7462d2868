#include "table.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <utility>

#include "csv_rows.h"
#include "stepgraph/internal/cli/console.h"
#include "stepgraph/internal/files.h"
#include "text.h"

namespace stepgraph::cli {
namespace {

using Cells = std::vector<std::string>;

constexpr std::uint64_t kMostTableBytes = std::uint64_t{2} << 30;
constexpr std::size_t kRowsToSearch = 100;  // For the header.

// The column with the first of `names` that occurs, in any case.
std::optional<std::size_t> FindColumn(const Cells& header, const Cells& names) {
  for (const std::string& name : names) {
    const auto found = std::ranges::find_if(
        header, [&](const std::string& cell) { return absl::EqualsIgnoreCase(cell, name); });
    if (found != header.end()) return static_cast<std::size_t>(found - header.begin());
  }
  return std::nullopt;
}

// Its decimal mark may be a comma.
std::optional<double> NumberIn(std::string cell) {
  std::ranges::replace(cell, ',', '.');
  double value = 0;
  const bool valid = absl::SimpleAtod(cell, &value) && std::isfinite(static_cast<float>(value));
  return valid ? std::optional(value) : std::nullopt;
}

struct TableHeader {
  char delimiter = ',';
  std::int64_t first_row = 1;  // Of the samples.
  Cells names;                 // The columns' numbers, in a table that has no header.
};

// The header is the first row that names the label, or else the first with several cells, as a
// title has only one. Numbers hold no tab or semicolon, so a delimiter that splits them is right.
TableHeader FindHeader(const std::string& name, std::string_view text, const Cells& labels) {
  const auto is_wide = [](const TableRow& row) {
    return std::ranges::count(row.cells, "") + 1 < std::ssize(row.cells);
  };
  std::vector<TableRow> rows;
  char delimiter = 0;
  for (const char tried : {'\t', ';', ','}) {
    std::vector<TableRow> found;
    ForEachRow(name, text, tried, [&](const TableRow& row) {
      found.push_back(row);
      return found.size() < kRowsToSearch;
    });
    if (found.empty()) continue;
    for (TableRow& row : found) {  // numpy.savetxt begins a header so.
      if (row.cells[0].starts_with("# ")) row.cells[0].erase(0, 2);
    }
    for (const TableRow& row : found) {
      if (is_wide(row) && !NumberIn(labels.front()) && FindColumn(row.cells, labels)) {
        return {tried, row.number + 1, row.cells};
      }
    }
    if (delimiter == 0 && (is_wide(found.back()) || tried == ',')) {
      delimiter = tried;
      rows = std::move(found);
    }
  }
  Require(!rows.empty(), "%s has no rows, or its first has a quote that is never closed", name);
  const auto wide = std::ranges::find_if(rows, is_wide);
  TableRow& first = wide != rows.end() ? *wide : rows.front();
  Require(wide != rows.end() || !absl::StrContains(rows.back().cells[0], ' '),
          "%s has no commas, semicolons or tabs between its cells. %s", name, kWhatIsRead);
  // Columns that have no names get theirs from pandas by counting.
  const bool counts = first.cells.size() > 3 && std::ranges::all_of(first.cells, [&](auto& cell) {
                        return cell == std::to_string(&cell - first.cells.data());
                      });
  const auto numbers =
      std::ranges::count_if(first.cells, [](auto& cell) { return NumberIn(cell).has_value(); });
  if (counts || first.cells[0].empty() || 2 * numbers <= std::ssize(first.cells)) {
    if (numbers > 0) {
      Say(absl::StrFormat("%s: row %d has numbers, and is taken for the header", name,
                          first.number));
    }
    return {delimiter, first.number + 1, first.cells};
  }
  Say(absl::StrFormat("%s has no header: row %d is a sample, and the columns are called 1 to %d",
                      name, first.number, first.cells.size()));
  for (std::size_t i = 0; i < first.cells.size(); ++i) first.cells[i] = std::to_string(i + 1);
  return {delimiter, first.number, first.cells};
}

// Turns cells into numbers, and sees to it that a mark between thousands is not taken for a
// decimal one in silence.
class CellReader {
 public:
  CellReader(std::string name, const TableHeader& header)
      : name_(std::move(name)), header_(header) {}

  double Read(const TableRow& row, std::size_t column) {
    if (column >= row.cells.size() || row.cells[column].empty()) {
      Reject("%s: %s is empty", name_, Place(row, column));
    }
    const std::string& cell = row.cells[column];
    const std::optional<double> value = NumberIn(cell);
    if (!value) {
      Reject(
          "%s: %s is not a number. Classes are numbered from 0; to read only some features, "
          "name them: --map x=A,B",
          name_, Quoted(row, column));
    }
    const std::size_t mark = cell.find_first_of(".,");
    if (mark == std::string::npos) return *value;
    if (first_marked_.empty()) {
      first_marked_ = Quoted(row, column);
      mark_ = cell[mark];
    } else if (cell[mark] != mark_) {
      Reject(
          "%s has both points and commas in its numbers: %s and %s. Save it without marks "
          "between thousands",
          name_, first_marked_, Quoted(row, column));
    }
    may_mark_thousands_ &= cell.size() == mark + 4 && std::abs(*value) >= 1;
    return *value;
  }

  void WarnOfThousands() const {
    if (may_mark_thousands_ && mark_ == (header_.delimiter == ';' ? '.' : ',')) {
      Warn(
          absl::StrFormat("%s: %s is read as a fraction. If the mark is between thousands, save "
                          "the table without it",
                          name_, first_marked_));
    }
  }

 private:
  std::string Place(const TableRow& row, std::size_t column) const {
    return absl::StrFormat("row %d, column %d (%.40s)", row.number, column + 1,
                           header_.names[column]);
  }
  std::string Quoted(const TableRow& row, std::size_t column) const {
    return absl::StrFormat("\"%.40s\" in %s", row.cells[column], Place(row, column));
  }

  std::string name_;
  const TableHeader& header_;
  char mark_ = 0;
  std::string first_marked_;
  bool may_mark_thousands_ = true;
};

// pandas and R write an index without a name, and pandas gives it this one when it reads it back.
bool IsIndexColumn(const std::string& name) {
  return name.empty() || name.starts_with("Unnamed: ");
}

// Those that are `wanted`, or else all but the label and any index.
std::vector<std::size_t> FeatureColumns(const std::string& name, const Cells& header,
                                        std::optional<std::size_t> label, const Cells& wanted) {
  std::vector<std::size_t> columns;
  std::multimap<std::string, std::size_t> unused;  // Several may have one name.
  for (std::size_t column = 0; column < header.size(); ++column) {
    unused.emplace(absl::AsciiStrToLower(header[column]), column);
  }
  for (const std::string& each : wanted) {
    const auto found = unused.lower_bound(absl::AsciiStrToLower(each));
    Require(found != unused.end() && absl::EqualsIgnoreCase(found->first, each),
            "%s has no column \"%s\"", name, each);
    columns.push_back(unused.extract(found).mapped());
  }
  for (std::size_t column = 0; wanted.empty() && column < header.size(); ++column) {
    if (IsIndexColumn(header[column])) {
      Warn(absl::StrFormat("%s: column %d has no name, and is left out", name, column + 1));
    } else if (column != label) {
      Require(!label || !absl::EqualsIgnoreCase(header[column], header[*label]),
              "%s has two columns named \"%s\"", name, header[column]);
      columns.push_back(column);
    }
  }
  return columns;
}

// In a sorted table, a column that only numbers the rows gives the label away.
bool NumbersTheRows(const std::vector<float>& values, std::size_t width) {
  constexpr std::size_t kRowsToSee = 20;
  if (width == 0 || values.size() < kRowsToSee * width) return false;
  for (std::size_t row = 1; row < kRowsToSee; ++row) {
    if (values[row * width] != values[0] + static_cast<float>(row)) return false;
  }
  return true;
}

template <typename T>
std::function<Array()> ReaderOf(const std::shared_ptr<std::vector<T>>& values, const Shape& shape) {
  return [array = Array{HostArray(values->data(), shape), values}] { return array; };
}

}  // namespace

Arrays OpenTable(const std::filesystem::path& path, const NameMap& names, TableColumns& chosen) {
  const stepgraph::internal::InputFile file(path);
  const std::string& name = file.name();
  Require(file.size() <= kMostTableBytes,
          "%s has %d bytes, and a table may have 2 GiB. Save its columns as .npy files", name,
          file.size());
  const Text text = ReadWholeText(file);
  const std::string x = names.contains("x") ? names.at("x") : "x";
  const std::string y = names.contains("y") ? names.at("y") : "y";
  Require(x != y, "--map: the features and the labels of %s cannot both be \"%s\"", name, x);
  if (names.contains("x") && chosen.features.empty()) chosen.features = absl::StrSplit(x, ',');
  if (names.contains("y")) chosen.label = {y};
  const Cells labels = chosen.label.empty() ? Cells{"label", "target", "y"} : chosen.label;
  const TableHeader header = FindHeader(name, text.content, labels);
  const std::optional<std::size_t> label = FindColumn(header.names, labels);
  const bool takes_all = chosen.features.empty();
  const std::vector<std::size_t> columns =
      FeatureColumns(name, header.names, label, chosen.features);
  if (!names.contains("x") && !takes_all &&
      columns.size() + (label ? 1 : 0) < header.names.size()) {
    Warn(name + ": the columns that training does not use are left out");
  }
  chosen = {{}, label ? Cells{header.names[*label]} : chosen.label};
  for (const std::size_t column : columns) chosen.features.push_back(header.names[column]);

  const auto xs = std::make_shared<std::vector<float>>();
  const auto ys = std::make_shared<std::vector<double>>();
  const auto lines = static_cast<std::size_t>(std::ranges::count(text.content, '\n')) + 1;
  xs->reserve(std::min(lines * columns.size(), text.content.size() / 2));
  CellReader reader(name, header);
  std::int64_t samples = 0;
  const auto take = [&](const TableRow& row) {
    if (row.number < header.first_row) return true;
    Require(row.cells.size() <= header.names.size(), "%s: row %d has %d columns, and the first %d",
            name, row.number, row.cells.size(), header.names.size());
    for (const std::size_t i : columns) xs->push_back(static_cast<float>(reader.Read(row, i)));
    if (label) ys->push_back(reader.Read(row, *label));
    ++samples;
    return true;
  };
  if (const auto unclosed = ForEachRow(name, text.content, header.delimiter, take)) {
    Reject("%s: row %d has a quote that is never closed", name, *unclosed);
  }
  Require(samples > 0, "%s has no rows of numbers. %s", name, kWhatIsRead);
  reader.WarnOfThousands();
  if (takes_all && NumbersTheRows(*xs, columns.size())) {
    Warn(
        absl::StrFormat("%s: column %d seems only to number the rows. To leave it out, name the "
                        "features: --map x=A,B",
                        name, columns[0] + 1));
  }
  Arrays arrays = {{x, ReaderOf(xs, {samples, std::ssize(columns)})}};
  if (label) arrays[y] = ReaderOf(ys, {samples});
  return arrays;
}

}  // namespace stepgraph::cli

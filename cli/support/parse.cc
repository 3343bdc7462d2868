#include "stepgraph/internal/cli/parse.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <cmath>
#include <string>

#include "stepgraph/internal/require.h"

namespace stepgraph::cli {

std::int64_t ParseInteger(std::string_view what, std::string_view text, std::int64_t least,
                          std::int64_t most) {
  std::int64_t value = 0;
  Require(absl::SimpleAtoi(std::string(text), &value) && value >= least && value <= most,
          "%s is \"%s\", and must be a whole number from %d to %d", what, text, least, most);
  return value;
}

double ParseReal(std::string_view what, std::string_view text, double least, double most) {
  double value = 0;
  Require(absl::SimpleAtod(std::string(text), &value) && std::isfinite(value) && value >= least &&
              value <= most,
          "%s is \"%s\", and must be a number from %g to %g", what, text, least, most);
  return value;
}

std::vector<std::int64_t> ParseSizes(std::string_view what, std::string_view text) {
  if ((text.starts_with('[') && text.ends_with(']')) ||
      (text.starts_with('(') && text.ends_with(')'))) {
    text = text.substr(1, text.size() - 2);
  }
  if (text.ends_with(',')) text.remove_suffix(1);
  if (text.empty()) return {};
  const std::vector<std::string> parts = absl::StrSplit(std::string(text), ',');
  std::vector<std::int64_t> sizes;
  sizes.reserve(parts.size());
  for (const std::string& part : parts) {
    sizes.push_back(ParseInteger("a size in " + std::string(what), part, 1, kMaxSize));
  }
  return sizes;
}

}  // namespace stepgraph::cli

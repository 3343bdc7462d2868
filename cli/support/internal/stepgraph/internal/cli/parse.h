#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

// These parse decimal numbers. Bad text or a value out of range throws an error that names `what`.
namespace stepgraph::cli {

std::int64_t ParseInteger(std::string_view what, std::string_view text, std::int64_t least,
                          std::int64_t most);
double ParseReal(std::string_view what, std::string_view text, double least, double most);
// "32,16", with brackets or without; it may be empty.
std::vector<std::int64_t> ParseSizes(std::string_view what, std::string_view text);

inline constexpr std::int64_t kMaxSize = 1 << 24;

}  // namespace stepgraph::cli

#include "tokens.h"

#include <algorithm>
#include <array>

#include "stepgraph/internal/files.h"
#include "stepgraph/internal/require.h"

namespace stepgraph::cli {
namespace {

// No vocabulary reaches 2^18, so each wide token's upper half is tiny, while some lower one is not.
bool HasWideTokens(const std::array<std::int32_t, 256>& start) {
  const auto [least, most] = std::ranges::minmax(start);
  return least >= 0 && most < (1 << 18) &&
         std::ranges::count_if(start, [](int word) { return (word & 0xFFFF) > 3; }) >= 16;
}

}  // namespace

Array ReadTokenFile(const std::filesystem::path& path) {
  // llm.c's header is 256 integers: one of these, a version, and the number of tokens.
  constexpr std::int32_t kShortTokens = 20240520;
  constexpr std::int32_t kLongTokens = 20240801;
  const stepgraph::internal::InputFile file(path);
  std::array<std::int32_t, 256> header{};
  file.Read(0, header.data(), std::min<std::uint64_t>(file.size(), sizeof header));
  const bool has_header = header[0] == kShortTokens || header[0] == kLongTokens;
  Require(has_header || !HasWideTokens(header),
          "%s seems to hold tokens of 32 or 64 bits, and a .bin file without a header has 16. Save "
          "them as .npy",
          file.name());
  const DType dtype = header[0] == kLongTokens ? DType::kUInt32 : DType::kUInt16;
  const std::uint64_t start = has_header ? sizeof header : 0;
  const std::int64_t count = has_header ? header[2] : static_cast<std::int64_t>(file.size() / 2);
  Require(count >= 0 && start + static_cast<std::uint64_t>(count) * SizeOf(dtype) == file.size(),
          "%s is truncated, or no file of tokens: its %d bytes are not %d tokens of %d bits%s",
          file.name(), file.size(), count, 8 * SizeOf(dtype), has_header ? " and a header" : "");
  const auto data = stepgraph::internal::AllocateForFile(file.size() - start, file.name());
  file.Read(start, data.get(), file.size() - start);
  return {{data.get(), {count}, dtype}, data};
}

std::shared_ptr<const std::vector<Column::Span>> CutIntoSamples(const Shape& tokens,
                                                                std::int64_t context,
                                                                std::int64_t at_start,
                                                                std::int64_t at_end) {
  auto spans = std::make_shared<std::vector<Column::Span>>();
  for (std::int64_t row = 0; row < tokens.elements(); row += tokens[-1]) {
    const std::int64_t end = row + tokens[-1] - at_end;
    for (std::int64_t first = row + at_start; first < end; first += context) {
      spans->push_back({first, std::min(context, end - first)});
    }
  }
  return spans;
}

}  // namespace stepgraph::cli

#include "text.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include "stepgraph/internal/files.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/ops/loss.h"

namespace stepgraph::cli {
namespace {

// Rewrites `rest` to `text`, which starts at or before it, as its non-empty lines, each ending in
// one "\n", and cuts each into spans of at most `context` bytes. Returns the new size.
std::int64_t SplitLines(char* text, absl::string_view rest, std::int64_t context,
                        std::vector<Column::Span>& spans) {
  std::int64_t kept = 0;
  // Two splits on one character each use memchr, which absl::ByAnyChar does not.
  for (const absl::string_view part : absl::StrSplit(rest, '\n')) {
    for (const absl::string_view line : absl::StrSplit(part, '\r', absl::SkipEmpty())) {
      const std::int64_t newline = kept + std::ssize(line);
      for (std::int64_t begin = kept; begin < newline; begin += context) {
        spans.push_back({begin, std::min(context, newline - begin)});
      }
      std::memmove(text + kept, line.data(), line.size());
      text[newline] = '\n';
      kept = newline + 1;
    }
  }
  return kept;
}

void RequireText(const std::string& path, std::string_view bytes) {
  Require(!bytes.starts_with("\xFF\xFE") && !bytes.starts_with("\xFE\xFF"),
          "%s is UTF-16 or UTF-32; save it as UTF-8", path);
  Require(
      bytes.find('\0') == std::string_view::npos,
      "%s is of no format that is known here: it has zero bytes, which text in UTF-8 has not. %s",
      path, kWhatIsRead);
}

}  // namespace

Text ReadWholeText(const stepgraph::internal::InputFile& file) {
  // A large binary file is refused by its start, before all of it is read.
  RequireText(file.name(), file.Read(0, std::min<std::uint64_t>(file.size(), 4096)));
  const auto owner = stepgraph::internal::AllocateForFile(file.size() + 1, file.name());
  file.Read(0, owner.get(), file.size());
  std::string_view content(reinterpret_cast<const char*>(owner.get()), file.size());
  RequireText(file.name(), content);
  if (content.starts_with("\xEF\xBB\xBF")) content.remove_prefix(3);
  return {owner, content};
}

Split ReadText(const std::string& path, const std::string& inputs, const std::string& targets,
               std::int64_t vocabulary, std::int64_t context) {
  const Text whole = ReadWholeText(stepgraph::internal::InputFile(path));
  char* const chars = reinterpret_cast<char*>(whole.owner.get());
  const auto spans = std::make_shared<std::vector<Column::Span>>();
  const std::int64_t size =
      SplitLines(chars, {whole.content.data(), whole.content.size()}, context, *spans);
  const auto* text = reinterpret_cast<const std::uint8_t*>(chars);
  Require(size > 0, "%s has no text", path);
  const int largest = *std::max_element(text, text + size);
  Require(largest < vocabulary, "%s has byte %d, and the vocabulary has only %d tokens", path,
          largest, vocabulary);

  const auto column = [&](const std::string& name, std::int64_t shift, std::int64_t filler) {
    return Column{.name = name,
                  .array = {HostArray(text + shift, {size - 1}), whole.owner},
                  .sample = {context},
                  .dtype = DType::kInt64,
                  .filler = filler,
                  .spans = spans};
  };
  return {{column(inputs, 0, 0), column(targets, 1, kIgnoredLabel)}};
}

}  // namespace stepgraph::cli

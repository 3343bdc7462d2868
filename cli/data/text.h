#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "stepgraph/internal/cli/dataset.h"
#include "stepgraph/internal/files.h"

namespace stepgraph::cli {

struct Text {
  std::shared_ptr<std::byte> owner;  // It has a byte to spare at the end.
  std::string_view content;          // Without a byte-order mark.
};

// Throws if the file is not text, as far as its zero bytes show.
Text ReadWholeText(const stepgraph::internal::InputFile& file);

// Reads a text file as two columns: its bytes as inputs, and the byte after each as its target.
// Each non-empty line is a sample, or several if it is longer than `context`.
Split ReadText(const std::string& path, const std::string& inputs, const std::string& targets,
               std::int64_t vocabulary, std::int64_t context);

}  // namespace stepgraph::cli

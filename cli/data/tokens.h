#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

#include "stepgraph/internal/cli/dataset.h"

namespace stepgraph::cli {

// Reads nanoGPT's file, which is 16-bit tokens alone, or llm.c's, which has a header.
Array ReadTokenFile(const std::filesystem::path& path);

// Cuts each row of tokens, or the only one, into samples of at most `context`. So many tokens are
// left out at its start and at its end.
std::shared_ptr<const std::vector<Column::Span>> CutIntoSamples(const Shape& tokens,
                                                                std::int64_t context,
                                                                std::int64_t at_start,
                                                                std::int64_t at_end);

}  // namespace stepgraph::cli

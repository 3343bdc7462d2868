#pragma once

#include <filesystem>
#include <string>

#include "stepgraph/internal/cli/flags.h"
#include "stepgraph/report/saved.h"

namespace stepgraph::cli {

inline constexpr const char* kStandardOutput = "/dev/stdout";

// Throws, before any work is done, if an output cannot be written or would replace an input or
// another output. If one is standard output, what is printed goes to standard error from now on.
void RequireWritableOutputs(const Flags& flags);
// These go by the outputs of the call above. They are for files that a flag names only indirectly.
bool IsAnOutput(const std::filesystem::path& path);
void RequireNotAnOutput(const std::string& flag, const std::filesystem::path& input);

SavedReport LoadReport(const std::string& path);

// Writes the files that --json and --html name, if any.
void WriteReports(const Flags& flags, const SavedReport& report);
void WriteFile(const std::string& path, std::string_view text);

}  // namespace stepgraph::cli

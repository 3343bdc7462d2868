#include <iostream>

#include "stepgraph/internal/cli/commands.h"
#include "stepgraph/internal/cli/output_files.h"
#include "stepgraph/internal/files.h"
#include "stepgraph/internal/require.h"

namespace stepgraph::cli {
namespace {

SavedReport Load(const std::string& path) {
  constexpr std::uint64_t kMaxBytes = 64 << 20;
  const stepgraph::internal::InputFile file(path);
  Require(file.size() <= kMaxBytes, "%s has %d bytes, and a report may have at most 64 MiB", path,
          file.size());
  return {path, file.Read(0, file.size())};
}

}  // namespace

Exit CompareReports(const Flags& flags) {
  const SavedReport before = Load(flags.reports.at(0));
  const Comparison comparison = Compare(before, Load(flags.reports.at(1)));
  std::cout << comparison.text;
  return comparison.regressed ? Exit::kFound : Exit::kSuccess;
}

Exit RenderReport(const Flags& flags) {
  RequireWritableOutputs(flags);
  WriteReports(flags, Load(flags.reports.at(0)));
  return Exit::kSuccess;
}

}  // namespace stepgraph::cli

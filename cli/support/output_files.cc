#include "stepgraph/internal/cli/output_files.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <iostream>
#include <vector>

#include "stepgraph/internal/files.h"
#include "stepgraph/internal/require.h"

namespace stepgraph::cli {
namespace {

namespace fs = std::filesystem;
using stepgraph::internal::OutputFile;

struct FlagAndPath {
  std::string flag;
  std::string path;
};

bool IsPipeOrDevice(const std::string& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

bool SameFile(const std::string& a, const std::string& b) {
  std::error_code ignored;
  const auto resolved = [&](const std::string& path) {
    return fs::weakly_canonical(stepgraph::internal::FileBehind(fs::absolute(path, ignored)),
                                ignored);
  };
  return fs::equivalent(a, b, ignored) || (!resolved(a).empty() && resolved(a) == resolved(b));
}

std::vector<FlagAndPath> planned_outputs;

// A draft that a killed run has left. One that is being written has changed within the hour.
void RemoveOldDrafts(const fs::path& beside) {
  std::error_code ignored;
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(1);
  const fs::path folder = stepgraph::internal::FileBehind(fs::absolute(beside)).parent_path();
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (OutputFile::IsDraft(entry.path()) && entry.last_write_time(ignored) < long_ago) {
      fs::remove(entry.path(), ignored);
    }
  }
}

}  // namespace

bool IsAnOutput(const fs::path& path) {
  return std::ranges::any_of(planned_outputs,
                             [&](const FlagAndPath& each) { return SameFile(each.path, path); });
}

void RequireNotAnOutput(const std::string& flag, const fs::path& input) {
  for (const FlagAndPath& output : planned_outputs) {
    Require(!SameFile(output.path, input), "%s would replace %s, which is part of %s", output.flag,
            input.string(), flag);
  }
}

void RequireWritableOutputs(const Flags& flags) {
  planned_outputs.clear();
  std::vector<FlagAndPath> taken = {
      {"--data", flags.data}, {"--init", flags.init}, {"--resume", flags.resume}};
  for (const std::string& report : flags.reports) taken.push_back({"the report", report});
  for (const FlagAndPath& output : {FlagAndPath{"--save", flags.save},
                                    {"--json", flags.json},
                                    {"--csv", flags.csv},
                                    {"--html", flags.html},
                                    {"--trace", flags.trace},
                                    {"--dot", flags.dot}}) {
    // What a program reads there must not be mixed with the table.
    if (output.path == kStandardOutput) std::cout.rdbuf(std::cerr.rdbuf());
    if (output.path.empty() || IsPipeOrDevice(output.path)) continue;
    for (const FlagAndPath& other : taken) {
      const bool newer_weights = output.flag == "--save" && other.flag != "--data";
      Require(other.path.empty() || newer_weights || !SameFile(output.path, other.path),
              "%s and %s name the same file, %s", other.flag, output.flag, output.path);
    }
    try {
      const OutputFile trial(output.path);
    } catch (const Error& error) {
      Reject("%s: %s", output.flag, error.what());
    }
    taken.push_back(output);
    planned_outputs.push_back(output);
  }
  if (!flags.save.empty()) RemoveOldDrafts(flags.save);
}

SavedReport LoadReport(const std::string& path) {
  constexpr std::uint64_t kMaxBytes = 64 << 20;
  const stepgraph::internal::InputFile file(path);
  Require(file.size() <= kMaxBytes, "%s has %d bytes, and a report may have at most 64 MiB", path,
          file.size());
  return {path, file.Read(0, file.size())};
}

void WriteReports(const Flags& flags, const SavedReport& report) {
  if (!flags.json.empty()) WriteFile(flags.json, report.json);
  if (!flags.html.empty()) WriteFile(flags.html, ToHtml(report));
}

void WriteFile(const std::string& path, std::string_view text) {
  OutputFile file(path);
  file.Write(text);
  file.Commit();
}

}  // namespace stepgraph::cli

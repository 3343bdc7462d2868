#include <absl/strings/match.h>

#include <algorithm>
#include <map>
#include <set>

#include "array_names.h"
#include "stepgraph/internal/cli/output_files.h"
#include "stepgraph/internal/cli/source.h"
#include "stepgraph/internal/require.h"
#include "table.h"

namespace stepgraph::cli {
namespace {

namespace fs = std::filesystem;

bool EndsWithAny(const fs::path& path, std::initializer_list<const char*> endings) {
  return std::ranges::any_of(
      endings, [&](const char* ending) { return absl::EndsWithIgnoreCase(path.string(), ending); });
}

// In the order of their names.
std::set<fs::path> FilesLikeData(const fs::path& folder) {
  std::set<fs::path> files;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (!entry.path().filename().string().starts_with('.') && !entry.is_directory(ignored) &&
        EndsWithAny(entry.path(), {".npy", ".npz", ".csv", ".tsv", ".bin", ".gz", "byte"})) {
      files.insert(entry.path());
    }
  }
  return files;
}

}  // namespace

Arrays OpenFolder(const fs::path& folder, const NameMap& names) {
  std::set<fs::path> left = FilesLikeData(folder);
  const auto take = [&](const fs::path& path) {
    RequireNotAnOutput("--data", path);
    left.erase(path);
  };
  Arrays arrays;
  for (const auto& [name, path] : FindIdxFiles(folder)) {
    take(path);
    left.erase(path.string() + ".gz");  // The same, before it was unpacked.
    arrays[name] = [file = path] { return ReadIdx(file); };
  }
  for (const fs::path& path : arrays.empty() ? left : std::set<fs::path>()) {
    if (!EndsWithAny(path, {".npy"})) continue;
    take(path);
    arrays[path.stem().string()] = [path] { return ReadNpyFile(path); };
  }
  std::map<Part, fs::path> parts;  // The training samples come first.
  for (const fs::path& path : arrays.empty() ? left : std::set<fs::path>()) {
    const std::optional<Part> part = PartNamedIn(path.filename());
    if (part && !EndsWithAny(path, {".gz", "byte"})) parts.emplace(*part, path);
  }
  TableColumns columns;
  for (const auto& [part, path] : parts) {
    take(path);
    const bool is_table = FormatOf(path) == Format::kText;
    for (const auto& [name, read] :
         is_table ? OpenTable(path, names, columns) : OpenData(path, names)) {
      arrays[NameInPart(name, part)] = read;
    }
  }
  Require(!arrays.empty(),
          "%s has no .npy files, no file like train-images-idx3-ubyte, gzipped or not, and none "
          "like train.csv or train.bin. For any other, name the file itself",
          folder.string());
  // As arrays that no input uses, these are named in a warning.
  for (const fs::path& path : left) {
    if (IsAnOutput(path)) continue;
    arrays[path.filename().string()] = [path]() -> Array {
      Reject("%s is not read: a folder has one file for each of train, val and test",
             path.string());
    };
  }
  return arrays;
}

}  // namespace stepgraph::cli

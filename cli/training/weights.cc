#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <deque>
#include <filesystem>
#include <set>
#include <vector>

#include "stepgraph/internal/cli/checkpoint.h"
#include "stepgraph/internal/cli/console.h"
#include "stepgraph/internal/cli/output_files.h"

// Weights as PyTorch's wrappers and Hugging Face's libraries save them.
namespace stepgraph::cli {
namespace {

namespace fs = std::filesystem;

// All parts of a file that is named like model-00001-of-00003.safetensors, or else itself alone.
std::set<fs::path> ShardsBeside(const fs::path& path) {
  const std::vector<std::string> words = absl::StrSplit(path.stem().string(), '-');
  const std::size_t size = words.size();
  int count = 0;
  if (size < 4 || words[size - 2] != "of" || words.back().size() != 5 ||
      words[size - 3].size() != 5 || !absl::SimpleAtoi(words.back(), &count) || count < 2) {
    return {path};
  }
  const std::string start = absl::StrJoin(words.begin(), words.end() - 3, "-");
  std::set<fs::path> shards;
  for (int number = 1; number <= count; ++number) {
    shards.insert(path.parent_path() / absl::StrFormat("%s-%05d-of-%05d%s", start, number, count,
                                                       path.extension().string()));
  }
  return shards;
}

// The files that hold a model, and the notes that an index has on them.
struct WeightFiles {
  std::set<fs::path> paths;
  Metadata metadata;
};

WeightFiles ReadIndex(const fs::path& index) {
  const auto json = nlohmann::json::parse(LoadReport(index).json, nullptr, false);
  const auto texts = [&](const char* field) {
    Metadata found;
    if (!json.contains(field)) return found;
    for (const auto& [name, value] : json.at(field).items()) {
      if (value.is_string()) found[name] = value.get<std::string>();
    }
    return found;
  };
  WeightFiles files{{}, texts("metadata")};
  for (const auto& [tensor, file] : texts("weight_map"))
    files.paths.insert(index.parent_path() / file);
  Require(!files.paths.empty(), "%s is no index of shards: it has no weight_map", index.string());
  return files;
}

WeightFiles FilesOfWeights(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) {
    if (path.extension() == ".json") return ReadIndex(path);
    const std::set<fs::path> shards = ShardsBeside(path);
    const fs::path index = path.parent_path() / "model.safetensors.index.json";
    const bool is_indexed = shards.size() > 1 && fs::exists(index, ignored);
    return {shards, is_indexed ? ReadIndex(index).metadata : Metadata()};
  }
  std::set<fs::path> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, ignored)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(".safetensors") && !name.starts_with('.') && !entry.is_directory(ignored)) {
      found.insert(entry.path());
    }
  }
  Require(!found.empty() && std::ranges::includes(ShardsBeside(*found.begin()), found),
          "%s has %d .safetensors files, and needs one, or the shards of one. Name the file itself",
          path.string(), found.size());
  return FilesOfWeights(*found.begin());
}

// DistributedDataParallel and torch.compile each add a part to the names, at any depth.
std::string WithoutWrappers(const std::string& name) {
  std::vector<std::string> parts = absl::StrSplit(name, '.');
  std::erase_if(parts, [](const auto& part) { return part == "module" || part == "_orig_mod"; });
  return absl::StrJoin(parts, ".");
}

struct Stored {
  const Safetensors* file;
  std::string name;
  bool is_alias = false;
};
using StoredByName = std::map<std::string, Stored>;

// The same tensors under the model's names: without wrappers, and without the start that all of the
// model's share, such as Lightning's "model.". Those that lie outside that are left out.
StoredByName Renamed(const std::string& path, const StoredByName& stored, const State& model) {
  const auto has_all = [&](const StoredByName& tensors, const std::string& start) {
    return std::ranges::all_of(model.arrays(), [&](const NamedArray& entry) {
      return tensors.contains(start + entry.name);
    });
  };
  if (has_all(stored, "")) return stored;
  StoredByName plain;
  for (const auto& [name, tensor] : stored) plain.emplace(WithoutWrappers(name), tensor);
  if (plain.size() != stored.size()) return stored;
  std::vector<std::string> starts;
  const std::string& first = model.arrays().front().name;
  for (const auto& [name, tensor] : plain) {
    if (!name.ends_with('.' + first)) continue;
    const std::string start = name.substr(0, name.size() - first.size());
    if (has_all(plain, start)) starts.push_back(start);
  }
  if (starts.empty() || has_all(plain, "")) return plain;
  Require(starts.size() == 1,
          "%s has the model several times, under %s. Save the one that you want", path,
          absl::StrJoin(starts, " and "));
  StoredByName inside;
  for (const auto& [name, tensor] : plain) {
    if (name.starts_with(starts[0])) inside.emplace(name.substr(starts[0].size()), tensor);
  }
  if (inside.size() < plain.size()) {
    Warn(
        absl::StrFormat("%s: the tensors that are not under \"%s\" are left out", path, starts[0]));
  }
  return inside;
}

}  // namespace

void LoadWeights(const std::string& path, const Parameters& parameters) {
  std::deque<Safetensors> files;
  StoredByName stored;
  auto [parts, notes] = FilesOfWeights(path);
  for (const fs::path& part : parts) {
    if (part != path) RequireNotAnOutput("--init", part);
    const Safetensors& file = files.emplace_back(OpenWeights(part));
    if (!IsAsSaved(file)) Warn(part.string() + " is damaged, or was changed after it was saved");
    for (const auto& [name, array] : file.arrays()) {
      if (!name.starts_with(kCheckpointPrefix)) stored[name] = {&file, name};
    }
    for (const auto& [name, dtype] : file.unsupported()) stored[name] = {&file, name};
    notes.insert(file.metadata().begin(), file.metadata().end());
  }
  // Of tied weights only one is saved, and a note under each other name says which.
  for (const auto& [name, kept] : notes) {
    if (stored.contains(kept))
      stored.emplace(name, Stored{stored[kept].file, stored[kept].name, true});
  }
  const State model = parameters.state();
  stored = Renamed(path, stored, model);
  std::map<const Safetensors*, State> wanted;
  for (const auto& [name, array] : model.arrays()) {
    const auto found = stored.extract(name);
    Require(!found.empty(), "%s has no tensor \"%s\": is it of another model?", path, name);
    wanted[found.mapped().file].Add(found.mapped().name, array);
    if (found.mapped().is_alias) {
      Warn(absl::StrFormat("%s ties \"%s\" to \"%s\". Here they start equal, and are trained apart",
                           path, name, found.mapped().name));
    }
  }
  for (const auto& [file, arrays] : wanted) file->CopyTo(arrays, parameters.device());
  for (const auto& [name, tensor] : stored) {
    Require(tensor.is_alias, "%s has a tensor \"%s\" that the model lacks: is it of another model?",
            path, tensor.name);
  }
}

}  // namespace stepgraph::cli

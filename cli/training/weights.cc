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

std::set<fs::path> ShardsInIndex(const fs::path& index) {
  const auto json = nlohmann::json::parse(LoadReport(index).json, nullptr, false);
  Require(json.contains("weight_map") && json.at("weight_map").is_object(),
          "%s is no index of shards: it has no weight_map", index.string());
  std::set<fs::path> shards;
  for (const auto& file : json.at("weight_map")) {
    if (file.is_string()) shards.insert(index.parent_path() / file.get<std::string>());
  }
  return shards;
}

std::set<fs::path> FilesOfWeights(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) {
    return path.extension() == ".json" ? ShardsInIndex(path) : ShardsBeside(path);
  }
  std::set<fs::path> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, ignored)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(".safetensors") && !name.starts_with('.')) found.insert(entry.path());
  }
  if (found.contains(path / "model.safetensors")) return {path / "model.safetensors"};
  Require(!found.empty() && std::ranges::includes(ShardsBeside(*found.begin()), found),
          "%s has %d .safetensors files, and needs one, or the shards of one. Name the file itself",
          path.string(), found.size());
  return ShardsBeside(*found.begin());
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

// The same tensors under the model's names: without wrappers, and without a start that all share,
// such as Lightning's "model.".
StoredByName Renamed(const StoredByName& stored, const State& model) {
  const auto has = [](const StoredByName& tensors) {
    return [&](const NamedArray& entry) { return tensors.contains(entry.name); };
  };
  if (std::ranges::all_of(model.arrays(), has(stored))) return stored;
  StoredByName plain;
  for (const auto& [name, tensor] : stored) plain.emplace(WithoutWrappers(name), tensor);
  if (plain.size() != stored.size()) return stored;
  for (StoredByName tried = plain; !tried.empty();) {
    if (std::ranges::any_of(model.arrays(), has(tried))) return tried;
    const std::string start = tried.begin()->first.substr(0, tried.begin()->first.find('.') + 1);
    if (start.empty() || !tried.rbegin()->first.starts_with(start)) break;
    StoredByName shorter;
    for (const auto& [name, tensor] : tried) shorter.emplace(name.substr(start.size()), tensor);
    tried = std::move(shorter);
  }
  return plain;
}

}  // namespace

void LoadWeights(const std::string& path, const Parameters& parameters) {
  std::deque<Safetensors> files;
  StoredByName stored;
  for (const fs::path& part : FilesOfWeights(path)) {
    if (part != path) RequireNotAnOutput("--init", part);
    const Safetensors& file = files.emplace_back(OpenWeights(part));
    if (!IsAsSaved(file)) Warn(part.string() + " is damaged, or was changed after it was saved");
    for (const auto& [name, array] : file.arrays()) {
      if (!name.starts_with(kCheckpointPrefix)) stored[name] = {&file, name};
    }
    for (const auto& [name, dtype] : file.unsupported()) stored[name] = {&file, name};
    // Of tied weights, safetensors keeps one, and notes under each other name which that is.
    for (const auto& [name, kept] : file.metadata()) {
      if (file.arrays().contains(kept)) stored.emplace(name, Stored{&file, kept, true});
    }
  }
  const State model = parameters.state();
  stored = Renamed(stored, model);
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

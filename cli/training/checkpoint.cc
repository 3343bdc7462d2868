#include "stepgraph/internal/cli/checkpoint.h"

#include <algorithm>
#include <limits>
#include <set>

#include "contents.h"
#include "stepgraph/internal/cli/console.h"
#include "stepgraph/internal/cli/parse.h"
#include "stepgraph/internal/files.h"

namespace stepgraph::cli {
namespace {

constexpr std::int64_t kFormatVersion = 1;
constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();

std::string Prefixed(const std::string& name) { return std::string(kCheckpointPrefix) + name; }

State AllTensors(const RunState& run) {
  State state = run.parameters.state();
  for (const auto& [name, array] : run.optimizer.arrays()) state.Add(Prefixed(name), array);
  return state;
}

// Goes on from the tensors' checksum with our fields of the metadata.
std::string WithSettings(Checksum tensors, const Metadata& metadata) {
  for (const auto& [name, value] : metadata) {
    if (name.starts_with(kCheckpointPrefix) && name != Prefixed("checksum")) {
      tensors.Add(name).Add(value);
    }
  }
  return tensors.text();
}

}  // namespace

Safetensors OpenWeights(const std::string& path) {
  const stepgraph::internal::InputFile file(path);
  const std::string start = file.Read(0, std::min<std::uint64_t>(file.size(), 4));
  Require(start != "PK\3\4" && start != "\x80\x02\x8a\x0a",
          "%s is not a safetensors file, but an archive as torch.save and numpy.savez write. Save "
          "the state_dict with safetensors.torch.save_file",
          path);
  return Safetensors(path);
}

bool IsAsSaved(const Safetensors& file) {
  const auto saved = file.metadata().find(Prefixed("checksum"));
  if (saved == file.metadata().end()) return true;
  Checksum tensors;
  for (const auto& [name, array] : file.arrays()) tensors.Add(name).Add(array);
  return saved->second == WithSettings(tensors, file.metadata());
}

void SaveCheckpoint(const std::string& path, const RunState& run) {
  // Hugging Face's loaders ask for "format".
  Metadata metadata = {{"format", "pt"},
                       {Prefixed("format_version"), std::to_string(kFormatVersion)},
                       {Prefixed("seed"), std::to_string(run.seed)},
                       {Prefixed("step"), std::to_string(run.step)}};
  for (const Metadata& settings : {run.fixed, run.tunable}) {
    for (const auto& [name, value] : settings) metadata[Prefixed(name)] = value;
  }
  metadata[Prefixed("data")] = run.data;
  const State tensors = AllTensors(run);
  const Device device = run.parameters.device();
  metadata[Prefixed("checksum")] = WithSettings(Checksum().Add(tensors, device), metadata);
  SaveSafetensors(path, tensors, device, metadata);
}

Checkpoint::Checkpoint(const std::string& path) : path_(path), file_(OpenWeights(path)) {
  Require(
      file_.metadata().contains(Prefixed("format_version")),
      "%s is not a checkpoint, so there is no run to resume. To start from its weights, use --init",
      path);
  const auto number = [&](const char* name, std::int64_t least) {
    return ParseInteger(path + ": its " + name, Field(name), least, kLargest);
  };
  const std::int64_t version = number("format_version", 1);
  Require(version <= kFormatVersion,
          "%s has format version %d, and this program reads up to %d: use a newer stepgraph", path,
          version, kFormatVersion);
  Require(IsAsSaved(file_),
          "%s is damaged: its checksum is wrong. If you changed it on purpose, take "
          "stepgraph.checksum out of its metadata",
          path);
  seed_ = static_cast<std::uint64_t>(number("seed", 0));
  step_ = number("step", 0);
}

void Checkpoint::RequireSettings(const Metadata& fixed, const Metadata& tunable) const {
  for (const auto& [name, value] : fixed) {
    Require(Field(name) == value,
            "%s is of another run: its %s is %s, and this one's is %s. Pass the same flags, or "
            "start a new run with --init",
            path_, name, Field(name), value);
  }
  for (const auto& [name, value] : tunable) {
    if (Field(name) != value) {
      Warn(absl::StrFormat("%s was trained with %s %s, and goes on with %s", path_, name,
                           Field(name), value));
    }
  }
}

void Checkpoint::WarnOfOtherData(const std::string& data) const {
  if (file_.metadata().contains(Prefixed("data")) && Field("data") != data) {
    Warn(path_ + " was trained on other data, or on the same in another dtype or order");
  }
}

void Checkpoint::Restore(const RunState& run) const {
  const State state = AllTensors(run);
  std::set<std::string> known;
  for (const NamedArray& entry : state.arrays()) known.insert(entry.name);
  for (const auto& [name, array] : file_.arrays()) {
    Require(known.contains(name) || name.starts_with(kCheckpointPrefix),
            "%s has a tensor \"%s\" that the model lacks: is it of another model?", path_, name);
  }
  file_.CopyTo(state, run.parameters.device());
}

std::string Checkpoint::Field(const std::string& name) const {
  const auto found = file_.metadata().find(Prefixed(name));
  return found != file_.metadata().end() ? found->second : "unset";
}

}  // namespace stepgraph::cli

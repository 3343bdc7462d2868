#include "stepgraph/internal/cli/checkpoint.h"

#include <limits>
#include <set>

#include "stepgraph/internal/cli/console.h"
#include "stepgraph/internal/cli/parse.h"
#include "stepgraph/internal/cli/source.h"

namespace stepgraph::cli {
namespace {

constexpr std::int64_t kFormatVersion = 1;
constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();

// Starts the name of every tensor and metadata field that is stepgraph's and not the model's.
constexpr std::string_view kPrefix = "stepgraph.";
std::string Prefixed(const std::string& name) { return std::string(kPrefix) + name; }

State AllTensors(const RunState& run) {
  State state = run.parameters.state();
  for (const auto& [name, array] : run.optimizer.arrays()) state.Add(Prefixed(name), array);
  return state;
}

Safetensors Open(const std::string& path) {
  Require(FormatOf(path) != Format::kNpz,
          "%s is a zip archive, as torch.save writes. Save the state_dict with "
          "safetensors.torch.save_file",
          path);
  return Safetensors(path);
}

void RequireNoOtherWeights(const Safetensors& file, const std::string& path, const State& state) {
  std::set<std::string> known;
  for (const NamedArray& entry : state.arrays()) known.insert(entry.name);
  for (const auto& [name, array] : file.arrays()) {
    Require(known.contains(name) || name.starts_with(kPrefix),
            "%s has a tensor \"%s\" that the model lacks: is it of another model?", path, name);
  }
}

}  // namespace

void SaveCheckpoint(const std::string& path, const RunState& run) {
  // Hugging Face's loaders ask for "format".
  Metadata metadata = {{"format", "pt"},
                       {Prefixed("format_version"), std::to_string(kFormatVersion)},
                       {Prefixed("seed"), std::to_string(run.seed)},
                       {Prefixed("step"), std::to_string(run.step)}};
  for (const Metadata& settings : {run.fixed, run.tunable}) {
    for (const auto& [name, value] : settings) metadata[Prefixed(name)] = value;
  }
  SaveSafetensors(path, AllTensors(run), run.parameters.device(), metadata);
}

Checkpoint::Checkpoint(const std::string& path) : path_(path), file_(Open(path)) {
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

void Checkpoint::Restore(const RunState& run) const {
  const State state = AllTensors(run);
  RequireNoOtherWeights(file_, path_, state);
  file_.CopyTo(state, run.parameters.device());
}

std::string Checkpoint::Field(const std::string& name) const {
  const auto found = file_.metadata().find(Prefixed(name));
  return found != file_.metadata().end() ? found->second : "unset";
}

void LoadWeights(const std::string& path, const Parameters& parameters) {
  const Safetensors file = Open(path);
  const State state = parameters.state();
  file.CopyTo(state, parameters.device());
  RequireNoOtherWeights(file, path, state);
}

}  // namespace stepgraph::cli

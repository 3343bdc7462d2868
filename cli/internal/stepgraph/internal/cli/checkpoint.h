#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "stepgraph/ops/parameters.h"
#include "stepgraph/ops/safetensors.h"

// The format is described in docs/command-line.md.
namespace stepgraph::cli {

// Starts the name of every tensor and metadata field that is stepgraph's and not the model's.
inline constexpr std::string_view kCheckpointPrefix = "stepgraph.";

// Everything that is needed to resume a run.
struct RunState {
  Parameters parameters;
  State optimizer;  // With any gradients that are being accumulated.
  std::uint64_t seed;
  std::int64_t step;
  Metadata fixed;    // Settings that must not change on resuming, such as the batch size.
  Metadata tunable;  // Settings that may change, such as the learning rate.
  std::string data;  // The checksum of the training samples.
};

void SaveCheckpoint(const std::string& path, const RunState& run);

class Checkpoint {
 public:
  // Throws unless the file is a whole checkpoint, of a version that this program knows.
  explicit Checkpoint(const std::string& path);

  std::uint64_t seed() const { return seed_; }
  std::int64_t step() const { return step_; }

  // Throws if a fixed setting differs, and warns of each tunable one that does.
  void RequireSettings(const Metadata& fixed, const Metadata& tunable) const;
  void WarnOfOtherData(const std::string& data) const;
  void Restore(const RunState& run) const;

 private:
  std::string Field(const std::string& name) const;

  std::string path_;
  Safetensors file_;
  std::uint64_t seed_ = 0;
  std::int64_t step_ = 0;
};

// Throws, with a remedy, for a file of another format.
Safetensors OpenWeights(const std::string& path);
// False if the file is a checkpoint whose checksum does not fit what it holds.
bool IsAsSaved(const Safetensors& file);

// From a checkpoint or a PyTorch state_dict, which may be in shards. Throws unless it has exactly
// the model's tensors.
void LoadWeights(const std::string& path, const Parameters& parameters);

}  // namespace stepgraph::cli

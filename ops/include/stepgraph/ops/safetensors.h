#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "stepgraph/engine/state.h"
#include "stepgraph/engine/stream.h"

namespace stepgraph {

using Metadata = std::map<std::string, std::string>;

// A safetensors file, read into host memory. A file that is not whole and valid is refused, before
// its tensors are read, with kInvalidArgument. The header may be up to 100 MB.
class Safetensors {
 public:
  explicit Safetensors(const std::filesystem::path& path);

  // By name. They are valid while this, or a copy of it, lives, and may be unaligned.
  const std::map<std::string, ArrayView>& arrays() const { return arrays_; }
  // By name: the dtype of each tensor that is not among those, such as a complex one.
  const Metadata& unsupported() const { return unsupported_; }
  const Metadata& metadata() const { return metadata_; }

  // Copies to each array of `state` the tensor of its name, converting between floating dtypes. If
  // one is missing or has another shape, it throws and changes nothing. It waits for the device.
  // Addresses stay as they are, so no graph goes stale.
  void CopyTo(const State& state, Device device) const;

 private:
  std::string path_;
  std::shared_ptr<const void> bytes_;
  std::map<std::string, ArrayView> arrays_;
  Metadata unsupported_;
  Metadata metadata_;
};

// Waits for the device and writes `state`. If that fails, it throws kIo and an earlier file at
// `path` stays whole.
void SaveSafetensors(const std::filesystem::path& path, const State& state, Device device,
                     const Metadata& metadata = {});

}  // namespace stepgraph

#pragma once

/// @file
/// Saving and loading weights, in a format that PyTorch reads.

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "stepgraph/engine/state.h"
#include "stepgraph/engine/stream.h"

namespace stepgraph {

/// The texts of a file's header, by name.
using Metadata = std::map<std::string, std::string>;

/// A safetensors file, read into host memory. The header may be up to 100 MB.
///
/// @code
/// sg::Safetensors("model.safetensors").CopyTo(parameters.state(), device);
/// @endcode
///
/// @throws Error kInvalidArgument for a file that is not whole and valid, before its tensors are
/// read; or for a state that it does not fit.
class Safetensors {
 public:
  /// Reads the whole file.
  explicit Safetensors(const std::filesystem::path& path);

  /// Its tensors by name. They are valid while this, or a copy of it, lives, and may be unaligned.
  const std::map<std::string, ArrayView>& arrays() const { return arrays_; }
  /// By name: the dtype of each tensor that is not among those, such as a complex one.
  const Metadata& unsupported() const { return unsupported_; }
  /// The texts in its header.
  const Metadata& metadata() const { return metadata_; }

  /// Copies to each array of `state` the tensor of its name, converting between floating dtypes. If
  /// one is missing or has another shape, it throws and changes nothing. It waits for the device.
  /// Addresses stay as they are, so no graph goes stale.
  void CopyTo(const State& state, Device device) const;

 private:
  std::string path_;
  std::shared_ptr<const void> bytes_;
  std::map<std::string, ArrayView> arrays_;
  Metadata unsupported_;
  Metadata metadata_;
};

/// Waits for the device and writes `state`. If that fails, it throws kIo and an earlier file at
/// `path` stays whole.
void SaveSafetensors(const std::filesystem::path& path, const State& state, Device device,
                     const Metadata& metadata = {});

}  // namespace stepgraph

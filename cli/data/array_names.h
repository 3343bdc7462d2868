#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "stepgraph/internal/cli/source.h"

namespace stepgraph::cli {

enum class Part : std::uint8_t { kTrain, kTest, kValidation };

// The part that a word of this name stands for, as in "train_images" or "shakespeare_val.bin".
std::optional<Part> PartNamedIn(const std::string& name);
// Such as "x_test".
std::string NameInPart(const std::string& stem, Part part);

// Finds the stored arrays of a workload's inputs.
class ArrayNames {
 public:
  ArrayNames(std::string path, const Arrays& arrays, NameMap chosen)
      : path_(std::move(path)), arrays_(arrays), chosen_(std::move(chosen)) {}

  // Throws if several match, or if --map names one that is not there.
  std::optional<std::string> Find(const std::string& input, Part part);
  // Whether the input's arrays are called this, as "labels" and "train_labels" are.
  bool IsCalled(const std::string& input, const std::string& stem);
  // Throws if --map names an input that nothing has asked for.
  void RequireAllChoicesUsed() const;

 private:
  std::optional<std::string> WithStem(const std::string& stem, Part part) const;

  std::string path_;
  const Arrays& arrays_;
  NameMap chosen_;
  std::set<std::string> asked_;
};

}  // namespace stepgraph::cli

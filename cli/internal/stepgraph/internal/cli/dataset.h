#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "stepgraph/internal/cli/source.h"

// Data reaches a step through four stages, all on the host:
//   source.h    opens a file or a folder as named Arrays, in the dtypes that they were stored in.
//   provider.h  answers a workload's requests (Setup::Images, Labels, ...): it finds and validates
//               an array for each, or generates one, and adds it to the Dataset as a Column.
//   dataset.h   holds the columns of each split of the samples, and shares ownership of
//               the arrays' memory. A column only describes how its array is to be converted.
//   loader.h    shuffles, converts and pads one batch at a time, and returns it as a step's inputs.
namespace stepgraph::cli {

// One input of the step, for all samples.
struct Column {
  struct Span {
    std::int64_t first;
    std::int64_t length;
  };

  std::int64_t samples() const { return spans ? std::ssize(*spans) : array.view.shape[0]; }
  // The range of the array's elements that holds sample `index`.
  Span Of(std::size_t index) const {
    if (spans) return (*spans)[index];
    const std::int64_t length = array.view.shape.elements() / samples();
    return {static_cast<std::int64_t>(index) * length, length};
  }

  std::string name;
  Array array;        // In any dtype. Without `spans`, its first axis is the samples.
  Shape sample;       // A sample's shape in the step; for a sequence, the longest allowed.
  DType dtype;        // Float32 or int64, as the step sees it.
  float divisor = 1;  // Of uint8 elements: 255 scales pixels to 0..1.
  bool channels_first = false;         // Stored so; the loader moves the channels to the end.
  std::optional<std::int64_t> filler;  // Only for sequences: the value that pads them.
  std::shared_ptr<const std::vector<Span>> spans;  // Only for samples that are cut out of tokens.
  bool is_features = false;
  std::string stored;  // The array's name in the file.
};

// The samples for training, validation or testing.
struct Split {
  std::int64_t samples() const { return columns.empty() ? 0 : columns.front().samples(); }

  std::vector<Column> columns;
};

struct Dataset {
  std::string origin;  // The path; empty if the data is generated.
  Split train;
  Split validation;
  Split test;
  std::string labels;  // The column that accuracy is measured against, if any.
};

}  // namespace stepgraph::cli

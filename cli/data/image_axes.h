#pragma once

#include <string>

#include "stepgraph/engine/shape.h"

namespace stepgraph::cli {

struct ImageAxes {
  Shape shape;  // Height, width, channels.
  bool channels_first = false;
  std::string ambiguity;  // Why the sample could also be read the other way; or empty.
};

// How to read a sample of this shape. `channels` is "first", "last" or "auto".
ImageAxes ReadAsImage(const Shape& sample, const std::string& channels);

}  // namespace stepgraph::cli

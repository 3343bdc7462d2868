#pragma once

/// @file
/// The arguments of a Step.

#include <string_view>

#include "stepgraph/engine/array_view.h"
#include "stepgraph/engine/stream.h"

namespace stepgraph {

/// One named argument of Step::Run. It refers to what it is given, so use it only in the call.
///
/// @code
/// const std::vector<float> batch(128);
/// step.Run({{"x", sg::HostArray(batch)}, {"lr", 0.01}});
/// @endcode
///
/// It throws nothing.
struct Input {
  /// A live scalar: its value, a float32, may change on every call without a new graph.
  Input(std::string_view name, double scalar) : name(name), scalar(scalar), is_scalar(true) {}

  /// A host array is copied before Run returns. A device array is copied on the step's stream, so
  /// it must be ready there, and be left alone until the stream has passed that point.
  Input(std::string_view name, const ArrayView& array) : name(name), array(array) {}

  /// A device array that work on `producer` is still writing. The copy waits for that work, and
  /// later work on `producer` waits for the copy.
  Input(std::string_view name, const ArrayView& array, const Stream& producer)
      : name(name), array(array), producer(&producer) {}

  /// Marks an array whose first axis is not the batch, so that it is never padded.
  Input Unbatched() const {
    Input whole = *this;
    whole.unbatched = true;
    return whole;
  }

  std::string_view name;             ///< By which the body asks for it.
  ArrayView array;                   ///< Unless it is a scalar.
  double scalar = 0;                 ///< If it is one.
  const Stream* producer = nullptr;  ///< Null unless one was given.
  bool is_scalar = false;            ///< Which of the two it is.
  bool unbatched = false;            ///< Set by Unbatched.
};

}  // namespace stepgraph

#pragma once

#include <string>

#include "snapshot.h"

namespace stepgraph::internal {

// How far apart two versions of one array are.
struct Difference {
  bool any = false;
  // The largest gap between two elements, over the largest element. It is infinite where rounding
  // cannot be the cause: for integers, and for a NaN against a number.
  double relative = 0;
  std::string example;  // "element 3 is 0.5, and should be 0.25"
};

Difference MeasureDifference(const Contents& actual, const Contents& expected);

// The gap between 1 and the next number of a floating dtype.
double Epsilon(DType dtype);

}  // namespace stepgraph::internal

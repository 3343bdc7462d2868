#pragma once

#include <span>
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

// Whether a run has left NaN or infinity, and no more new numbers than NaNs. A wrong replay would
// then give the same bits as a right one. Infinities are not counted, as masks are made of them.
// `at_start` has the first few of the same arrays, as they were before any run.
bool IsLostInNaN(std::span<const Contents> run, std::span<const Contents> at_start);

// The gap between 1 and the next number of a floating dtype.
double Epsilon(DType dtype);

}  // namespace stepgraph::internal

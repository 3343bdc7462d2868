#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "stepgraph/report/summary.h"

namespace stepgraph {

struct BucketAdvice {
  int axis = 0;  // Of the first input: the one that took the most sizes.
  std::vector<std::int64_t> buckets;
  // Execution plus warm-ups, captures and audits: as it was, and as it would have been.
  double measured_us = 0;
  double predicted_us = 0;

  std::string ToString() const;
};

// The buckets, up to `most` of them, with which the same run would have been fastest, going by its
// measured costs. Null unless the run captured a graph and timed at least two sizes.
std::optional<BucketAdvice> AdviseBuckets(const Summary& summary, int most);

}  // namespace stepgraph

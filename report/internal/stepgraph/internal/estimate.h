#pragma once

#include <vector>

namespace stepgraph::internal {

// The median of positive measurements, ignoring NaNs. The other fields are NaN with fewer than 3.
struct Estimate {
  explicit Estimate(std::vector<double> samples);

  double median;
  double noise;  // The standard deviation of their logarithms, which an outlier does not sway.
  double low;    // A 95% interval for the median.
  double high;
};

}  // namespace stepgraph::internal

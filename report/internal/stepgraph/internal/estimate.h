#pragma once

#include <vector>

namespace stepgraph::internal {

// Of a few positive measurements. Each part is NaN if there are too few to tell.
struct Estimate {
  explicit Estimate(std::vector<double> samples);

  double median;
  double noise;  // The standard deviation of their logarithms, which an outlier does not sway.
  double low;    // A 95% interval for the median.
  double high;
};

}  // namespace stepgraph::internal

#include "stepgraph/internal/estimate.h"

#include <algorithm>
#include <cmath>

namespace stepgraph::internal {
namespace {

double Median(std::vector<double> values) {
  if (values.empty()) return NAN;
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

}  // namespace

Estimate::Estimate(std::vector<double> samples) : noise(NAN), low(NAN), high(NAN) {
  std::erase_if(samples, [](double sample) { return std::isnan(sample); });
  median = Median(samples);
  if (samples.size() < 3 || !(median > 0)) return;
  const auto n = static_cast<double>(samples.size());
  double squares = 0;
  for (double& sample : samples) {
    sample = std::abs(std::log(std::max(sample, median / 1000) / median));
    squares += sample * sample;
  }
  // The median deviation of a handful can be nearly zero by chance, so there it only caps an
  // outlier.
  const double robust = 1.4826 * Median(samples);
  const double plain = std::sqrt(squares / (n - 1));
  noise = n < 5 ? plain : (n < 8 ? std::min(plain, 2.5 * robust) : robust);
  const double student = 1.96 + 2.4 / (n - 1) + 4.5 / ((n - 1) * (n - 1));
  const double factor =
      std::exp(student * 1.253 * noise / std::sqrt(n));  // A median varies 1.253 times a mean.
  low = median / factor;
  high = median * factor;
}

}  // namespace stepgraph::internal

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
  // 1.4826 median deviations estimate a standard deviation whatever the outliers. With few samples
  // that can be nearly zero by chance, so it is then only a cap on the plain estimate, or unused.
  const double robust = 1.4826 * Median(samples);
  const double plain = std::sqrt(squares / (n - 1));
  noise = n < 5 ? plain : (n < 8 ? std::min(plain, 2.5 * robust) : robust);
  // Approximately Student's t for 95%. A median's standard error is 1.253 times a mean's.
  const double student = 1.96 + 2.4 / (n - 1) + 4.5 / ((n - 1) * (n - 1));
  const double factor = std::exp(student * 1.253 * noise / std::sqrt(n));
  low = median / factor;
  high = median * factor;
}

}  // namespace stepgraph::internal

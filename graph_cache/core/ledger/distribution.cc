#include "stepgraph/graph_cache/distribution.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <limits>

namespace stepgraph {
namespace {

// A float's exponent and first five bits name its bucket: 32 to an octave, from 1/64 µs to 18 min.
constexpr int kShift = 23 - 5;
constexpr float kSmallest = 0x1p-6F;
constexpr float kLargest = 0x1p30F;

constexpr std::size_t IndexOf(float value) {
  const auto code = [](float x) { return std::bit_cast<std::uint32_t>(x) >> kShift; };
  // Zero is common, and has the first bucket to itself.
  return value > 0 ? 1 + code(std::clamp(value, kSmallest, kLargest)) - code(kSmallest) : 0;
}

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

}  // namespace

__attribute__((flatten)) void Distribution::Add(double microseconds) {
  if (std::isnan(microseconds)) return;
  if (count_ == 1) Reserve();
  if (!buckets_.empty()) Place(static_cast<float>(microseconds), 1);
  ++count_;
  total_ += microseconds;
}

void Distribution::Merge(const Distribution& other) {
  if (other.count_ <= 1) {
    Add(other.mean());
    return;
  }
  Reserve();
  for (const Bucket& bucket : other.buckets_) {
    if (bucket.count > 0) Place(bucket.mean, bucket.count);
  }
  count_ += other.count_;
  total_ += other.total_;
}

__attribute__((noinline)) void Distribution::Reserve() {
  if (!buckets_.empty()) return;
  buckets_.resize(IndexOf(kLargest) + 1);
  if (count_ == 1) Place(static_cast<float>(total_), 1);
}

double Distribution::mean() const {
  return count_ > 0 ? total_ / static_cast<double>(count_) : kNan;
}

double Distribution::Quantile(double fraction) const {
  if (count_ <= 1) return mean();
  double held = 0;
  for (const Bucket& bucket : buckets_) held += bucket.count;
  double remaining = std::clamp(std::ceil(fraction * held), 1.0, held);
  for (const Bucket& bucket : buckets_) {
    remaining -= bucket.count;
    if (remaining <= 0) return bucket.mean;
  }
  return kNan;
}

// Each bucket keeps the mean of its samples, so a quantile of equal samples is exact.
inline void Distribution::Place(float value, std::uint32_t times) {
  Bucket& bucket = buckets_[IndexOf(value)];
  // Halving keeps the proportions when a count would overflow, after billions of steps.
  while (bucket.count > std::numeric_limits<std::uint32_t>::max() - times) {
    for (Bucket& each : buckets_) each.count /= 2;
  }
  bucket.count += times;
  bucket.mean +=
      (value - bucket.mean) * (static_cast<float>(times) / static_cast<float>(bucket.count));
}

}  // namespace stepgraph

#pragma once

/// @file
/// Statistics of durations.

#include <cstdint>
#include <vector>

namespace stepgraph {

/// Summarises any number of durations in fixed memory. Its mean and quantiles are NaN while it has
/// no samples.
///
/// @code
/// const sg::Distribution& us = cache.Drain().keys().front().graph.us[sg::Phase::kExecute];
/// std::cout << us.median() << " µs, and 95% under " << us.Quantile(0.95) << '\n';
/// @endcode
///
/// It throws nothing.
class Distribution {
 public:
  /// Adds one sample.
  void Add(double microseconds);
  /// Adds all samples of another.
  void Merge(const Distribution& other);
  /// After this, Add never allocates.
  void Reserve();

  /// How many samples there are.
  std::uint64_t count() const { return count_; }
  /// Their exact sum.
  double total() const { return total_; }

  /// Their exact mean.
  double mean() const;
  /// Within 3.2% of the sample of that rank. `fraction` is from 0 to 1.
  double Quantile(double fraction) const;
  /// The quantile at one half.
  double median() const { return Quantile(0.5); }

 private:
  /// @cond
  struct Bucket {
    std::uint32_t count = 0;
    float mean = 0;
  };
  /// @endcond
  void Place(float value, std::uint32_t times);

  std::vector<Bucket> buckets_;  // Empty until a second sample comes.
  std::uint64_t count_ = 0;
  double total_ = 0;
};

}  // namespace stepgraph

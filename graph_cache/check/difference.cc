#include "difference.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "stepgraph/internal/elements.h"
#include "stepgraph/internal/text.h"

namespace stepgraph::internal {

Difference MeasureDifference(const Contents& actual, const Contents& expected) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (actual.name != expected.name || actual.dtype != expected.dtype ||
      actual.bytes.size() != expected.bytes.size()) {
    return {true, kInfinity, "it has another name, dtype or size"};
  }
  if (actual.bytes == expected.bytes) return {};

  const DType dtype = actual.dtype;
  const std::size_t size = SizeOf(dtype);
  const auto text = [&](double value) {
    return dtype == DType::kFloat32 ? NumberText(static_cast<float>(value)) : NumberText(value);
  };
  Difference difference{.any = true};
  double gap = 0;
  double scale = 0;
  for (std::size_t i = 0; i < actual.bytes.size() / size; ++i) {
    const double got = ElementAt(actual.bytes.data(), dtype, i);
    const double want = ElementAt(expected.bytes.data(), dtype, i);
    if (std::isfinite(want)) scale = std::max(scale, std::abs(want));
    if (std::memcmp(&actual.bytes[i * size], &expected.bytes[i * size], size) == 0) continue;
    if (difference.example.empty()) {
      difference.example =
          absl::StrFormat("element %d is %s, and should be %s", i, text(got), text(want));
    }
    gap = IsFloating(dtype) && std::isfinite(got - want) ? std::max(gap, std::abs(got - want))
                                                         : kInfinity;
  }
  difference.relative = gap > 0 ? gap / scale : 0;
  return difference;
}

bool IsLostInNaN(std::span<const Contents> run, std::span<const Contents> at_start) {
  bool any = false;
  std::size_t new_numbers = 0;
  std::size_t lost = 0;
  for (std::size_t array = 0; array < run.size(); ++array) {
    const auto& [name, dtype, bytes] = run[array];
    const std::size_t count = IsFloating(dtype) ? bytes.size() / SizeOf(dtype) : 0;
    std::size_t nans = 0;
    std::size_t new_nans = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const double now = ElementAt(bytes.data(), dtype, i);
      const bool known = array < at_start.size();
      const double was = known ? ElementAt(at_start[array].bytes.data(), dtype, i) : 0;
      any |= !std::isfinite(now);
      new_numbers += std::isfinite(now) && (!known || now != was) ? 1 : 0;
      nans += std::isnan(now) ? 1 : 0;
      new_nans += std::isnan(now) && !std::isnan(was) ? 1 : 0;
    }
    lost += nans == count ? nans : new_nans;  // The unused end of an array may hold anything.
  }
  return any && new_numbers <= lost;
}

double Epsilon(DType dtype) {
  switch (dtype) {
    case DType::kFloat64:
      return 0x1p-52;
    case DType::kFloat16:
      return 0x1p-10;
    case DType::kBFloat16:
      return 0x1p-7;
    default:
      return 0x1p-23;
  }
}

}  // namespace stepgraph::internal

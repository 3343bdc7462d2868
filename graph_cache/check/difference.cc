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
  std::size_t new_not_finite = 0;
  for (std::size_t array = 0; array < run.size(); ++array) {
    const auto& [name, dtype, bytes] = run[array];
    for (std::size_t i = 0; IsFloating(dtype) && i < bytes.size() / SizeOf(dtype); ++i) {
      const double now = ElementAt(bytes.data(), dtype, i);
      const bool known = array < at_start.size();
      const double was = known ? ElementAt(at_start[array].bytes.data(), dtype, i) : 0;
      if (std::isfinite(now)) {
        new_numbers += !known || now != was ? 1 : 0;
      } else {
        any = true;
        new_not_finite += std::isfinite(was) ? 1 : 0;
      }
    }
  }
  return any && new_numbers <= new_not_finite;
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

#include "stepgraph/internal/elements.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

namespace stepgraph::internal {
namespace {

template <typename T>
T Load(const void* data, std::size_t index) {
  T value;
  std::memcpy(&value, static_cast<const std::byte*>(data) + index * sizeof(T), sizeof(T));
  return value;
}

double FromHalf(std::uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  double magnitude =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 1024, exponent - 25);
  if (exponent == 31) {
    magnitude = fraction == 0 ? std::numeric_limits<double>::infinity()
                              : std::numeric_limits<double>::quiet_NaN();
  }
  return (bits >> 15) != 0 ? -magnitude : magnitude;
}

}  // namespace

double ElementAt(const void* data, DType dtype, std::size_t index) {
  switch (dtype) {
    case DType::kFloat32:
      return Load<float>(data, index);
    case DType::kFloat64:
      return Load<double>(data, index);
    case DType::kFloat16:
      return FromHalf(Load<std::uint16_t>(data, index));
    case DType::kBFloat16:
      return std::bit_cast<float>(std::uint32_t{Load<std::uint16_t>(data, index)} << 16);
    case DType::kInt8:
      return Load<std::int8_t>(data, index);
    case DType::kInt16:
      return Load<std::int16_t>(data, index);
    case DType::kInt32:
      return Load<std::int32_t>(data, index);
    case DType::kInt64:
      return static_cast<double>(Load<std::int64_t>(data, index));
    case DType::kUInt16:
      return Load<std::uint16_t>(data, index);
    case DType::kUInt32:
      return Load<std::uint32_t>(data, index);
    case DType::kUInt64:
      return static_cast<double>(Load<std::uint64_t>(data, index));
    default:
      return Load<std::uint8_t>(data, index);
  }
}

}  // namespace stepgraph::internal

#include "stepgraph/internal/elements.h"

#include <bit>
#include <cstdint>
#include <cstring>

namespace stepgraph::internal {
namespace {

template <typename T>
T Load(const void* data, std::size_t index) {
  T value;
  std::memcpy(&value, static_cast<const std::byte*>(data) + index * sizeof(T), sizeof(T));
  return value;
}

}  // namespace

double ElementAt(const void* data, DType dtype, std::size_t index) {
  switch (dtype) {
    case DType::kFloat32:
      return Load<float>(data, index);
    case DType::kFloat64:
      return Load<double>(data, index);
    case DType::kFloat16:
      return std::bit_cast<_Float16>(Load<std::uint16_t>(data, index));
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

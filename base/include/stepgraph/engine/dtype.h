#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

// CUDA's half types. Naming them needs none of its headers.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
struct __half;
struct __nv_bfloat16;
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace stepgraph {

enum class DType : std::uint8_t {
  kFloat32,
  kFloat64,
  kFloat16,
  kBFloat16,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kBool,
};

std::size_t SizeOf(DType dtype);
std::string_view Name(DType dtype);  // As NumPy spells it: "float32".

namespace internal {

template <typename T>
concept HasDType =
    (std::is_arithmetic_v<T> && sizeof(T) <= 8) || std::is_same_v<std::remove_cv_t<T>, __half> ||
    std::is_same_v<std::remove_cv_t<T>, __nv_bfloat16>;

}  // namespace internal

// T is an arithmetic type, `__half` or `__nv_bfloat16`.
template <internal::HasDType T>
constexpr DType DTypeOf() {
  using Plain = std::remove_cv_t<T>;
  if constexpr (std::is_same_v<Plain, bool>) {
    return DType::kBool;
  } else if constexpr (std::is_same_v<Plain, __half>) {
    return DType::kFloat16;
  } else if constexpr (std::is_same_v<Plain, __nv_bfloat16>) {
    return DType::kBFloat16;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? DType::kFloat32 : DType::kFloat64;
  } else {
    constexpr DType kNarrowest = std::is_signed_v<T> ? DType::kInt8 : DType::kUInt8;
    constexpr int kDoublings = (sizeof(T) > 1) + (sizeof(T) > 2) + (sizeof(T) > 4);
    return static_cast<DType>(static_cast<int>(kNarrowest) + kDoublings);
  }
}

}  // namespace stepgraph

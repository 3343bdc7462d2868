#pragma once

/// @file
/// The types of an array's elements.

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

/// The type of an array's elements.
///
/// @code
/// const std::size_t bytes = 100 * sg::SizeOf(sg::DTypeOf<float>());
/// @endcode
enum class DType : std::uint8_t {
  kFloat32,   ///< `float`
  kFloat64,   ///< `double`
  kFloat16,   ///< `__half`
  kBFloat16,  ///< `__nv_bfloat16`
  kInt8,      ///< `std::int8_t`
  kInt16,     ///< `std::int16_t`
  kInt32,     ///< `std::int32_t`
  kInt64,     ///< `std::int64_t`
  kUInt8,     ///< `std::uint8_t`
  kUInt16,    ///< `std::uint16_t`
  kUInt32,    ///< `std::uint32_t`
  kUInt64,    ///< `std::uint64_t`
  kBool,      ///< `bool`, in one byte.
};

/// The bytes of one element.
std::size_t SizeOf(DType dtype);
/// The name that NumPy gives it, such as "float32".
std::string_view Name(DType dtype);

namespace internal {

template <typename T>
concept HasDType =
    (std::is_arithmetic_v<T> && sizeof(T) <= 8) || std::is_same_v<std::remove_cv_t<T>, __half> ||
    std::is_same_v<std::remove_cv_t<T>, __nv_bfloat16>;

}  // namespace internal

/// The dtype of T, which is an arithmetic type, `__half` or `__nv_bfloat16`.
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

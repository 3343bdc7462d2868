#pragma once

#include <type_traits>

#include "stepgraph/internal/ops/kernel.h"

namespace stepgraph::kernels {

STEPGRAPH_KERNEL std::uint32_t BitsOf(float value) {
  return __builtin_bit_cast(std::uint32_t, value);
}
STEPGRAPH_KERNEL float FloatOf(std::uint32_t bits) { return __builtin_bit_cast(float, bits); }

// The two floats of 16 bits, in arithmetic that vectorises. They round half to even.
enum class BFloat : std::uint16_t {};
enum class Half : std::uint16_t {};
enum class Flag : std::uint8_t {};

STEPGRAPH_KERNEL BFloat ToBFloat(float value) {
  const std::uint32_t bits = BitsOf(value);
  const bool nan = (bits & 0x7FFFFFFF) > 0x7F800000;
  return static_cast<BFloat>(nan ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

STEPGRAPH_KERNEL Half ToHalf(float value) {
  const std::uint32_t size = BitsOf(value) & 0x7FFFFFFF;
  // Floats from a half to one lie as far apart as subnormal halves do, so this sum rounds for us.
  const std::uint32_t subnormal = BitsOf(FloatOf(size) + 0.5F) - BitsOf(0.5F);
  const std::uint32_t normal = (size - (112U << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
  const std::uint32_t number = size < (113U << 23) ? subnormal : Lesser(normal, 0x7C00U);
  return static_cast<Half>((size > 0x7F800000 ? 0x7E00 : number) | (BitsOf(value) >> 16 & 0x8000));
}

STEPGRAPH_KERNEL float FromHalf(Half half) {
  const auto bits = static_cast<std::uint32_t>(half);
  const std::uint32_t size = bits & 0x7FFF;
  const std::uint32_t subnormal = BitsOf(FloatOf(BitsOf(0.5F) + size) - 0.5F);
  const std::uint32_t normal = (size << 13) + (size < 0x7C00 ? 112U << 23 : 224U << 23);
  return FloatOf((size < 0x400 ? subnormal : normal) | (bits & 0x8000) << 16);
}

template <typename To, typename From>
STEPGRAPH_KERNEL To Converted(From value) {
  if constexpr (std::is_same_v<From, BFloat>) {
    return Converted<To>(FloatOf(static_cast<std::uint32_t>(value) << 16));
  } else if constexpr (std::is_same_v<From, Half>) {
    return Converted<To>(FromHalf(value));
  } else if constexpr (std::is_same_v<From, Flag>) {
    return value != Flag{} ? 1 : 0;
  } else if constexpr (std::is_same_v<To, BFloat>) {
    return ToBFloat(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Half>) {
    return ToHalf(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Flag>) {
    return static_cast<Flag>(value != 0 ? 1 : 0);
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    // C++ leaves the ends undefined, and the back ends would differ there.
    using Unsigned = std::make_unsigned_t<To>;
    constexpr auto kMost =
        static_cast<To>(static_cast<Unsigned>(-1) >> (std::is_signed_v<To> ? 1 : 0));
    constexpr auto kLeast = static_cast<To>(~kMost);
    const bool within = (value > static_cast<From>(kLeast)) & (value < static_cast<From>(kMost));
    const auto whole = static_cast<To>(within ? value : 0);
    return value >= static_cast<From>(kMost)
               ? kMost
               : (value <= static_cast<From>(kLeast) ? kLeast : whole);
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number.
  }
}

// Calls f with a value of the type that holds this dtype.
STEPGRAPH_KERNEL void WithElement(DType dtype, auto f) {
  // NOLINTBEGIN(bugprone-branch-clone): the types differ.
  switch (dtype) {
    case DType::kFloat32:
      return f(float{});
    case DType::kFloat64:
      return f(double{});
    case DType::kFloat16:
      return f(Half{});
    case DType::kBFloat16:
      return f(BFloat{});
    case DType::kInt8:
      return f(std::int8_t{});
    case DType::kInt16:
      return f(std::int16_t{});
    case DType::kInt32:
      return f(std::int32_t{});
    case DType::kInt64:
      return f(std::int64_t{});
    case DType::kUInt8:
      return f(std::uint8_t{});
    case DType::kUInt16:
      return f(std::uint16_t{});
    case DType::kUInt32:
      return f(std::uint32_t{});
    case DType::kUInt64:
      return f(std::uint64_t{});
    case DType::kBool:
      return f(Flag{});
  }
  // NOLINTEND(bugprone-branch-clone)
}

// Each element passes through `Middle`, which spares a loop for every pair of dtypes.
template <typename Middle>
struct CastThrough {
  STEPGRAPH_KERNEL static void Run(auto threads, void* y, const void* x, DType to, DType from,
                                   Index n) {
    threads.InPacks(n, [=](auto lanes) {
      if (std::is_same_v<Middle, float> &&
          to == DType::kFloat32) {  // The usual case goes straight.
        return WithElement(from, [&]<typename From>(From /*element*/) {
          const auto each = [](Index, float& out, From in) { out = Converted<float>(in); };
          lanes.Map(each, static_cast<float*>(y), static_cast<const From*>(x));
        });
      }
      auto middle = lanes.Repeat(Middle{});
      WithElement(from, [&]<typename From>(From /*element*/) {
        const auto in = lanes.Load(static_cast<const From*>(x));
        lanes.Each([&](int i) { middle[i] = Converted<Middle>(in[i]); });
      });
      WithElement(to, [&]<typename To>(To element) {
        auto out = lanes.Repeat(element);
        lanes.Each([&](int i) { out[i] = Converted<To>(middle[i]); });
        lanes.Store(static_cast<To*>(y), out);
      });
    });
  }
};

struct Cast : CastThrough<float> {};
struct CastDoubles : CastThrough<double> {};
struct CastIntegers : CastThrough<std::int64_t> {};

}  // namespace stepgraph::kernels

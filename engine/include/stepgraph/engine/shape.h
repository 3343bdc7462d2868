#pragma once

/// @file
/// The sizes of an array.

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

namespace stepgraph {

/// The sizes of a dense, row-major array. `Shape{}` is that of a single value.
///
/// @code
/// const sg::Shape images{128, 28, 28};
/// std::cout << images.With(0, 64).ToString() << '\n';  // [64, 28, 28]
/// @endcode
///
/// @throws Error kInvalidArgument for a negative size, more than kMaxRank sizes, more than 2^56
/// elements, or an axis that it does not have.
class Shape {
 public:
  /// The most axes that a shape may have.
  static constexpr int kMaxRank = 8;

  /// The shape of a single value.
  Shape() = default;
  /// From the size of each axis, the outermost first.
  explicit Shape(std::span<const std::int64_t> dims);
  /// Likewise, from a list in braces.
  Shape(std::initializer_list<std::int64_t> dims) : Shape(std::span(dims.begin(), dims.size())) {}

  /// The number of axes.
  int rank() const { return rank_; }
  /// The product of the sizes.
  std::int64_t elements() const { return elements_; }
  /// The sizes, valid while this Shape lives.
  std::span<const std::int64_t> dims() const {
    return {dims_.data(), static_cast<std::size_t>(rank_)};
  }

  /// The size of an axis. A negative axis counts from the end.
  std::int64_t operator[](int axis) const { return dims_[Index(axis)]; }
  /// A copy in which that axis has another size.
  Shape With(int axis, std::int64_t size) const;

  /// Such as "[128, 784]".
  std::string ToString() const;

  /// Whether all sizes are equal.
  friend bool operator==(const Shape&, const Shape&) = default;

 private:
  std::size_t Index(int axis) const;

  std::array<std::int64_t, kMaxRank> dims_{};
  std::int64_t elements_ = 1;
  int rank_ = 0;
};

}  // namespace stepgraph

#pragma once

/// @file
/// Arrays that someone else owns, as inputs, outputs and state are passed.

#include <cstddef>
#include <cstdint>
#include <iterator>

#include "stepgraph/engine/dtype.h"
#include "stepgraph/engine/shape.h"

namespace stepgraph {

/// Whose memory an array lies in.
///
/// @code
/// const bool on_host = result.View().location == sg::Location::kHost;
/// @endcode
enum class Location : std::uint8_t {
  kHost,    ///< The host's, pinned or not.
  kDevice,  ///< The device's.
};

/// A dense, row-major array that someone else owns. Make one with HostArray or DeviceArray.
///
/// @code
/// std::vector<float> pixels(32 * 784);
/// step.Run({{"x", sg::HostArray(pixels.data(), {32, 784})}});
/// @endcode
///
/// It throws nothing.
struct ArrayView {
  const void* data = nullptr;           ///< The first element.
  Shape shape;                          ///< The size of each axis.
  DType dtype = DType::kFloat32;        ///< The type of the elements.
  Location location = Location::kHost;  ///< Whether `data` is host or device memory.
  /// The first axis is a batch rounded up to a bucket: only the first LiveRows rows are real.
  bool padded = false;

  /// The size of all elements together.
  std::size_t bytes() const { return static_cast<std::size_t>(shape.elements()) * SizeOf(dtype); }
};

/// A view of host memory.
template <typename T>
ArrayView HostArray(const T* data, const Shape& shape) {
  return {data, shape, DTypeOf<T>(), Location::kHost};
}

/// A view of device memory.
template <typename T>
ArrayView DeviceArray(const T* data, const Shape& shape) {
  return {data, shape, DTypeOf<T>(), Location::kDevice};
}

/// A vector, array or span as one axis.
template <typename Container>
ArrayView HostArray(const Container& values) {
  return HostArray(std::data(values), {static_cast<std::int64_t>(std::size(values))});
}

}  // namespace stepgraph

#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>

#include "stepgraph/engine/dtype.h"
#include "stepgraph/engine/shape.h"

namespace stepgraph {

enum class Location : std::uint8_t { kHost, kDevice };

// A dense, row-major array that someone else owns.
struct ArrayView {
  const void* data = nullptr;
  Shape shape;
  DType dtype = DType::kFloat32;
  Location location = Location::kHost;
  // The first axis is a batch rounded up to a bucket: only the first LiveRows rows are real.
  bool padded = false;

  std::size_t bytes() const { return static_cast<std::size_t>(shape.elements()) * SizeOf(dtype); }
};

template <typename T>
ArrayView HostArray(const T* data, const Shape& shape) {
  return {data, shape, DTypeOf<T>(), Location::kHost};
}

template <typename T>
ArrayView DeviceArray(const T* data, const Shape& shape) {
  return {data, shape, DTypeOf<T>(), Location::kDevice};
}

// A vector, array or span as one axis.
template <typename Container>
ArrayView HostArray(const Container& values) {
  return HostArray(std::data(values), {static_cast<std::int64_t>(std::size(values))});
}

}  // namespace stepgraph

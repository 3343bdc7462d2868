#pragma once

#include "kernels/sliding_window.h"
#include "stepgraph/internal/require.h"

namespace stepgraph {

// Throws unless the window fits the images of x.
inline kernels::SlidingWindow SlideOver(const char* op, const Tensor& x, std::int64_t rows,
                                        std::int64_t columns, std::int64_t stride,
                                        std::int64_t padding) {
  const Shape& shape = x.shape();
  if (shape.rank() != 4) {
    Reject("%s needs [batch, height, width, channels], not %s", op, shape.ToString());
  }
  constexpr std::int64_t kMost = 1 << 15;
  Require(rows > 0 && columns > 0 && stride > 0 && padding >= 0 && rows <= kMost &&
              columns <= kMost && stride <= kMost && padding <= kMost,
          "%s: a window of %d by %d, stride %d and padding %d is not valid", op, rows, columns,
          stride, padding);
  Require(shape[1] + 2 * padding >= rows && shape[2] + 2 * padding >= columns && shape[1] > 0 &&
              shape[2] > 0,
          "%s: a window of %d by %d does not fit an image of %d by %d", op, rows, columns, shape[1],
          shape[2]);
  constexpr std::int64_t kLongestSide = 1 << 24;  // So that a Divisor is exact.
  Require(shape[1] <= kLongestSide && shape[2] <= kLongestSide,
          "%s: an image of %d by %d has a side over 2^24", op, shape[1], shape[2]);
  const std::int64_t out_height = (shape[1] + 2 * padding - rows) / stride + 1;
  const std::int64_t out_width = (shape[2] + 2 * padding - columns) / stride + 1;
  return {shape[0], shape[1], shape[2], shape[3],   rows,
          columns,  stride,   padding,  out_height, out_width};
}

}  // namespace stepgraph

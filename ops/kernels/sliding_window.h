#pragma once

#include "stepgraph/internal/ops/kernel.h"

namespace stepgraph::kernels {

// A number to divide by, with a multiplication. It is exact while n times that is below 2^64.
class Divisor {
 public:
  Divisor(Index by) : by_(by), inverse_(~std::uint64_t{0} / static_cast<std::uint64_t>(by) + 1) {}

  STEPGRAPH_HOST_DEVICE operator Index() const { return by_; }
  STEPGRAPH_KERNEL Index Quotient(Index n) const {
    return by_ == 1 ? n
                    : static_cast<Index>(
                          static_cast<__uint128_t>(inverse_) * static_cast<std::uint64_t>(n) >> 64);
  }

 private:
  Index by_;
  std::uint64_t inverse_;
};

// A window that slides over [images, height, width, channels]. Pixels are numbered through the
// batch, and the places of a window row by row.
struct SlidingWindow {
  struct Pixel {
    Index image, y, x;
  };

  STEPGRAPH_HOST_DEVICE Index inputs() const { return images * height * width; }
  STEPGRAPH_HOST_DEVICE Index outputs() const { return images * out_height * out_width; }

  // Whether each input pixel lies in exactly one window, as it usually does in pooling.
  STEPGRAPH_HOST_DEVICE bool Tiles() const {
    return padding == 0 && rows == stride && columns == stride && out_height * stride == height &&
           out_width * stride == width;
  }

  // The input pixel at the window's top left. It may lie in the padding.
  STEPGRAPH_KERNEL Pixel Corner(Index output) const {
    const Pixel at = Find(output, out_height, out_width);
    return {at.image, at.y * stride - padding, at.x * stride - padding};
  }

  // Calls f(input pixel, place) for the part of the window at `corner` that lies in the image.
  STEPGRAPH_KERNEL void ForPixelsAt(Pixel corner, auto f) const {
    const Index bottom = Lesser<Index>(corner.y + rows, height);
    const Index right = Lesser<Index>(corner.x + columns, width);
    for (Index y = Greater<Index>(corner.y, 0); y < bottom; ++y) {
      for (Index x = Greater<Index>(corner.x, 0); x < right; ++x) {
        f((corner.image * height + y) * width + x, (y - corner.y) * columns + x - corner.x);
      }
    }
  }

  // An input pixel, counted from the padding's corner, and the last window that may hold it.
  struct Cover {
    Pixel at;
    Index last_y, last_x;
  };

  STEPGRAPH_KERNEL Cover CoverOf(Index input) const {
    const Pixel at = Find(input, height, width);
    return {{at.image, at.y + padding, at.x + padding},
            Lesser<Index>(stride.Quotient(at.y + padding), out_height - 1),
            Lesser<Index>(stride.Quotient(at.x + padding), out_width - 1)};
  }

  // Calls f(output pixel, place) for each window that holds the input pixel.
  STEPGRAPH_KERNEL void ForWindowsOf(Cover cover, auto f) const {
    const Pixel at = cover.at;
    for (Index y = cover.last_y; y >= 0 && at.y - y * stride < rows; --y) {
      for (Index x = cover.last_x; x >= 0 && at.x - x * stride < columns; --x) {
        f((at.image * out_height + y) * out_width + x,
          (at.y - y * stride) * columns + at.x - x * stride);
      }
    }
  }

  STEPGRAPH_KERNEL static Pixel Find(Index pixel, Divisor height, Divisor width) {
    const Index line = width.Quotient(pixel);
    const Index image = height.Quotient(line);
    return {image, line - image * height, pixel - line * width};
  }

  Index images;
  Divisor height, width;
  Index channels, rows, columns;
  Divisor stride;
  Index padding;
  Divisor out_height, out_width;
};

}  // namespace stepgraph::kernels

#include <algorithm>
#include <cmath>

#include "op_cases.h"
#include "stepgraph/ops/image.h"

namespace stepgraph {
namespace {

// Calls f(row, column, index of channel 0 in x) over the part of output pixel `pixel`'s window that
// lies inside the image.
void ForWindow(const Shape& x, std::int64_t rows, std::int64_t columns, std::int64_t stride,
               std::int64_t padding, std::int64_t pixel,
               const std::function<void(std::int64_t, std::int64_t, std::int64_t)>& f) {
  const std::int64_t height = (x[1] + 2 * padding - rows) / stride + 1;
  const std::int64_t width = (x[2] + 2 * padding - columns) / stride + 1;
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; ++column) {
      const std::int64_t v = pixel / width % height * stride - padding + row;
      const std::int64_t u = pixel % width * stride - padding + column;
      if (v >= 0 && v < x[1] && u >= 0 && u < x[2]) {
        f(row, column, ((pixel / width / height * x[1] + v) * x[2] + u) * x[3]);
      }
    }
  }
}

OpCase Convolution(const std::string& name, const Shape& x, const Shape& w, std::int64_t stride,
                   std::int64_t padding, bool bias, Fused then) {
  std::vector<Shape> shapes = {x, w};
  if (bias) shapes.push_back({w[0]});
  return {"conv_" + name, shapes,
          [=](auto& in, auto&) {
            return Conv2d(in[1], bias ? in[2] : Tensor(), stride, padding)(in[0], then);
          },
          [=](auto& in, auto&, std::int64_t i) {
            double sum = bias ? in[2][i % w[0]] : 0;
            ForWindow(x, w[2], w[3], stride, padding, i / w[0],
                      [&](std::int64_t row, std::int64_t column, std::int64_t at) {
                        for (std::int64_t c = 0; c < w[1]; ++c) {
                          sum += in[0][at + c] *
                                 in[1][((i % w[0] * w[1] + c) * w[2] + row) * w[3] + column];
                        }
                      });
            return then == Fused::kRelu ? std::max(sum, 0.0) : sum;
          }};
}

OpCase Pooling(const std::string& name, const Shape& x, std::int64_t size, std::int64_t stride,
               std::int64_t padding = 0) {
  return {"max_pool_" + name,
          {x},
          [=](auto& in, auto&) { return MaxPool2d(in[0], size, stride, padding); },
          [=](auto& in, auto&, std::int64_t i) {
            float most = -INFINITY;
            ForWindow(x, size, size, stride, padding, i / x[3],
                      [&](std::int64_t, std::int64_t, std::int64_t at) {
                        most = std::max(most, in[0][at + i % x[3]]);
                      });
            return most;
          }};
}

OpCase Averaging(const std::string& name, const Shape& x, std::int64_t size, std::int64_t stride,
                 std::int64_t padding) {
  return {"avg_pool_" + name,
          {x},
          [=](auto& in, auto&) { return AvgPool2d(in[0], size, stride, padding); },
          [=](auto& in, auto&, std::int64_t i) {
            double sum = 0;
            ForWindow(
                x, size, size, stride, padding, i / x[3],
                [&](std::int64_t, std::int64_t, std::int64_t at) { sum += in[0][at + i % x[3]]; });
            return sum / static_cast<double>(size * size);
          }};
}

const OpCases kImageCases([]() -> std::vector<OpCase> {
  return {
      Convolution("one", {1, 1, 1, 1}, {1, 1, 1, 1}, 1, 0, true, Fused::kNothing),
      Convolution("padded_relu", {2, 4, 3, 1}, {3, 1, 3, 3}, 1, 1, true, Fused::kRelu),
      Convolution("strided", {3, 8, 6, 3}, {5, 3, 3, 2}, 2, 1, false, Fused::kNothing),
      Convolution("stride_beyond_kernel", {2, 6, 7, 2}, {2, 2, 2, 2}, 3, 0, true, Fused::kNothing),
      Convolution("padding_beyond_kernel", {2, 2, 3, 2}, {3, 2, 1, 1}, 1, 2, true, Fused::kNothing),
      Convolution("many_channels", {1, 3, 3, 37}, {35, 37, 3, 3}, 1, 1, true, Fused::kNothing),
      Convolution("winograd", {2, 20, 22, 16}, {32, 16, 3, 3}, 1, 1, true, Fused::kNothing),
      Convolution("winograd_odd", {2, 19, 21, 32}, {16, 32, 3, 3}, 1, 0, false, Fused::kNothing),
      Convolution("winograd_thin", {2, 1, 85, 16}, {16, 16, 3, 3}, 1, 2, true, Fused::kNothing),
      Pooling("tiling", {2, 6, 9, 5}, 3, 3),
      Pooling("odd", {2, 5, 7, 3}, 2, 2),
      Pooling("overlapping", {1, 6, 5, 35}, 3, 2),
      Pooling("padded", {2, 6, 5, 4}, 3, 2, 1),
      Averaging("tiling", {2, 4, 6, 21}, 2, 2, 0),
      Averaging("padded", {2, 5, 4, 3}, 3, 2, 1),
      {"upsample",
       {{2, 2, 3, 5}},
       [](auto& x, auto&) { return Upsample2d(x[0], 2); },
       [](auto& x, auto&, std::int64_t i) { return x[0][i / 60 * 15 + i / 10 % 3 * 5 + i % 5]; }},
  };
});

}  // namespace
}  // namespace stepgraph

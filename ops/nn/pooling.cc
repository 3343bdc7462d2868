#include "building_blocks.h"
#include "kernels/image.h"
#include "slide_over.h"
#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/ops/autodiff.h"
#include "stepgraph/ops/image.h"
#include "tensors/tensor_access.h"

namespace stepgraph {
namespace {

kernels::SlidingWindow PoolOver(const char* op, const Tensor& x, Index size, Index stride,
                                Index padding) {
  RequireFloats(op, {&x});
  const kernels::SlidingWindow w = SlideOver(op, x, size, size, stride, padding);
  Require(2 * padding <= size, "%s: a padding of %d is more than half the window of %d", op,
          padding, size);
  return w;
}

}  // namespace

Tensor MaxPool2d(const Tensor& x, std::int64_t size, std::int64_t stride, std::int64_t padding) {
  const kernels::SlidingWindow w = PoolOver("MaxPool2d", x, size, stride, padding);
  const Tensor y = Tensor::Like(x, {w.images, w.out_height, w.out_width, w.channels});
  const Tensor winners = Tensor::Empty(x.device(), y.shape(), DType::kInt32);
  kLaunch<kernels::MaxPool>(x.device(), Width::OfCells(w.outputs(), w.channels), y.data(),
                            winners.data<std::int32_t>(), x.data(), w);
  return WithGradient(y, {x}, [=, shape = x.shape()](const Tensor& dy, InputGradients& to) {
    const Tensor dx = Tensor::Like(dy, shape);
    kLaunch<kernels::MaxPoolBackward>(dy.device(), kernels::WidthOverWindows(w), dx.data(),
                                      dy.data(), winners.data<std::int32_t>(), w);
    to.Add(0, dx);
  });
}

Tensor AvgPool2d(const Tensor& x, std::int64_t size, std::int64_t stride, std::int64_t padding) {
  const kernels::SlidingWindow w = PoolOver("AvgPool2d", x, size, stride, padding);
  const Tensor y = Tensor::Like(x, {w.images, w.out_height, w.out_width, w.channels});
  kLaunch<kernels::AvgPool>(x.device(), Width::OfCells(w.outputs(), w.channels), y.data(), x.data(),
                            w);
  return WithGradient(y, {x}, [=, shape = x.shape()](const Tensor& dy, InputGradients& to) {
    const Tensor dx = Tensor::Like(dy, shape);
    kLaunch<kernels::AvgPoolBackward>(dy.device(), kernels::WidthOverWindows(w), dx.data(),
                                      dy.data(), w);
    to.Add(0, dx);
  });
}

Tensor Upsample2d(const Tensor& x, std::int64_t factor) {
  RequireFloats("Upsample2d", {&x});
  Require(factor > 0, "Upsample2d: the factor is %d, and must be at least 1", factor);
  const kernels::SlidingWindow w = SlideOver("Upsample2d", x, 1, 1, 1, 0);
  const Tensor apart = x.Reshape(Shape{w.images, w.height, 1, w.width, 1, w.channels});
  const Shape repeated = {w.images, w.height, factor, w.width, factor, w.channels};
  return Expand("Upsample2d", apart, repeated, TensorAccess::Bucket(x))
      .Reshape(Shape{w.images, w.height * factor, w.width * factor, w.channels});
}

}  // namespace stepgraph

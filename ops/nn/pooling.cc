#include "slide_over.h"
#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/ops/autodiff.h"
#include "stepgraph/ops/image.h"
#include "tensors/tensor_access.h"

namespace stepgraph {

Tensor MaxPool2d(const Tensor& x, std::int64_t size, std::int64_t stride) {
  RequireFloats("MaxPool2d", {&x});
  const kernels::SlidingWindow w = SlideOver("MaxPool2d", x, size, size, stride, 0);
  const Tensor y = Tensor::Like(x, {w.images, w.out_height, w.out_width, w.channels});
  const Tensor winners = Tensor::Empty(x.device(), y.shape(), DType::kInt32);
  kLaunch<kernels::MaxPool>(x.device(), Width::OfCells(w.outputs(), w.channels), y.data(),
                            winners.data<std::int32_t>(), x.data(), w);
  return WithGradient(y, {x}, [=, shape = x.shape()](const Tensor& dy, InputGradients& to) {
    const Tensor dx = Tensor::Like(dy, shape);
    kLaunch<kernels::MaxPoolBackward>(dy.device(), Width::OfCells(w.inputs(), w.channels),
                                      dx.data(), dy.data(), winners.data<std::int32_t>(), w);
    to.Add(0, dx);
  });
}

}  // namespace stepgraph

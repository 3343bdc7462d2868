#include "stepgraph/ops/sequence.h"

#include <vector>

#include "building_blocks.h"
#include "kernels/sequence.h"
#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/ops/autodiff.h"
#include "tensors/tensor_access.h"

namespace stepgraph {

namespace {

template <typename Kernel, typename BackwardKernel>
Tensor OverLastAxis(const char* op, const Tensor& x) {
  RequireFloats(op, {&x});
  Require(AxisOf(op, x, -1) > 0 || !x.padded(),
          "%s would sum over the padding of a batch; do without buckets", op);
  const Index columns = x.shape()[-1];
  const Index rows = columns > 0 ? x.elements() / columns : 0;
  const Tensor y = Tensor::Like(x);
  LaunchOnRows<Kernel>(x.device(), rows, columns, y.data(), x.data());
  return WithGradient(y, {x}, [=](const Tensor& dy, InputGradients& to) {
    const Tensor dx = Tensor::Like(y);
    LaunchOnRows<BackwardKernel>(y.device(), rows, columns, dx.data(), dy.data(), y.data());
    to.Add(0, dx);
  });
}

}  // namespace

Embedding::Embedding(Parameters& parameters, const std::string& name, std::int64_t count,
                     std::int64_t width)
    : weight(parameters.Add(name + ".weight", {count, width}, Init::Normal(1))) {}

void AddToRows(const InputGradients::Target& dtable, Index count, const Tensor& indices,
               const Tensor& dy) {
  if (!dtable.add) Clear(dtable.tensor);
  if (dtable.tensor.elements() == 0 || dy.elements() == 0) return;
  kLaunch<kernels::EmbedBackward>(dy.device(), dtable.tensor.data(), dy.data(),
                                  ArrayView(indices).data, indices.dtype() == DType::kInt64,
                                  indices.elements(), count, dtable.tensor.elements() / count,
                                  indices.Live());
}

Tensor Embedding::operator()(const Tensor& indices) const {
  RequireFloats("Embedding", {&weight});
  const Device device = weight.device();
  const bool wide = RequireIntegers("Embedding", indices, device);
  if (weight.shape().rank() != 2 || weight.shape()[0] == 0 || weight.padded()) {
    Reject("Embedding: the table is %s, and needs two axes, some rows and no padding",
           weight.shape().ToString());
  }
  const Index count = weight.shape()[0];
  const Index width = weight.shape()[1];
  std::vector<Index> sizes(indices.shape().dims().begin(), indices.shape().dims().end());
  sizes.push_back(width);
  const Tensor y = Tensor::Like(indices, Shape(sizes));
  kLaunch<kernels::Embed>(device, Width::OfCells(indices.elements(), width), y.data(),
                          weight.data(), ArrayView(indices).data, wide, indices.elements(), count,
                          width);
  return WithGradient(y, {weight}, [=](const Tensor& dy, InputGradients& to) {
    AddToRows(to.Into(0), count, indices, dy);
  });
}

Tensor Softmax(const Tensor& x) {
  return OverLastAxis<kernels::Softmax, kernels::SoftmaxBackward>("Softmax", x);
}

Tensor LogSoftmax(const Tensor& x) {
  return OverLastAxis<kernels::LogSoftmax, kernels::LogSoftmaxBackward>("LogSoftmax", x);
}

}  // namespace stepgraph

#include "stepgraph/ops/norm.h"

#include "kernels/norm.h"
#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/ops/autodiff.h"
#include "stepgraph/ops/layout.h"
#include "tensors/tensor_access.h"

namespace stepgraph {
namespace {

// x as a matrix whose columns are the features.
kernels::Columns AsMatrix(const char* op, const Tensor& x,
                          std::initializer_list<const Tensor*> per_feature) {
  RequireFloats(op, {&x});
  for (const Tensor* tensor : per_feature) {
    RequireFloats(op, {tensor, &x});
    RequireUnpadded(op, {tensor});
    if (x.shape().rank() < (x.padded() ? 2 : 1) || tensor->shape() != Shape{x.shape()[-1]} ||
        x.shape()[-1] == 0) {
      Reject("%s: the input is %s, and its last axis should hold %d features", op,
             x.shape().ToString(), tensor->elements());
    }
  }
  return kernels::InParts(x.device(), x.elements() / x.shape()[-1], x.shape()[-1]);
}

// Writes the gradients of the weight and the bias, inputs 1 and 2. Returns them as [2, columns],
// without what had accumulated before.
Tensor SumForWeightAndBias(const kernels::Columns& m, const Tensor& dy, const Tensor& x,
                           const Tensor& moments, bool by_row, InputGradients& to) {
  const Device device = x.device();
  const Tensor partial = Tensor::Empty(device, {2, m.parts, m.columns});
  Tensor sums = Tensor::Empty(device, {2, m.columns});
  kLaunch<kernels::NormSums>(device, Width::OfColumns(m), partial.data(), dy.data(), x.data(),
                             moments.data(), by_row, m);
  const InputGradients::Target weight = to.Into(1);
  const InputGradients::Target bias = to.Into(2);
  // Two blocks would race for a tensor that is both the weight and the bias.
  const bool tied = bias.tensor.defined() && bias.tensor.data() == DataOrNull(weight.tensor);
  const kernels::Columns parts{m.parts, m.columns, 1, 2};
  kLaunch<kernels::FinishNormSums>(
      device, Width::OfColumns(parts), sums.data(), DataOrNull(weight.tensor), weight.add,
      tied ? nullptr : DataOrNull(bias.tensor), bias.add, partial.data(), parts);
  if (tied) to.Add(2, Slice(sums, 0, 1, 2).Reshape({-1}));
  return sums;
}

}  // namespace

BatchNorm::BatchNorm(Parameters& parameters, const std::string& name, std::int64_t features)
    : weight(parameters.Add(name + ".weight", {features}, Init::Constant(1))),
      bias(parameters.Add(name + ".bias", {features}, Init::Constant(0))),
      running_mean(parameters.AddBuffer(name + ".running_mean", {features})),
      running_var(parameters.AddBuffer(name + ".running_var", {features}, DType::kFloat32, 1)),
      num_batches_tracked(parameters.AddBuffer(name + ".num_batches_tracked", {}, DType::kInt64)) {}

Tensor BatchNorm::operator()(const Tensor& x, bool training) const {
  const kernels::Columns m =
      AsMatrix("BatchNorm", x, {&weight, &bias, &running_mean, &running_var});
  const Device device = x.device();
  const LiveCount unpadded = x.Live(m.columns);
  const Tensor partial = training ? Tensor::Empty(device, {2, m.parts, m.columns}) : Tensor();
  if (training) {
    kLaunch<kernels::PartMoments>(device, Width::OfColumns(m), partial.data(), x.data(), m,
                                  unpadded);
  }
  const Tensor moments = Tensor::Empty(device, {2, m.columns});
  kLaunch<kernels::ChannelMoments>(device, Width::OfRows(m.columns, m.parts), moments.data(),
                                   running_mean.data(), running_var.data(),
                                   num_batches_tracked.data<Index>(), DataOrNull(partial), momentum,
                                   epsilon, m.columns, m.parts, unpadded);
  const Tensor y = Tensor::Like(x);
  kLaunch<kernels::BatchNorm>(device, Width::OfCells(m.rows, m.columns), y.data(), x.data(),
                              moments.data(), weight.data(), bias.data(), m.rows, m.columns,
                              unpadded);
  return WithGradient(
      y, {x, weight, bias}, [=, scale = weight](const Tensor& dy, InputGradients& to) {
        const Tensor sums = SumForWeightAndBias(m, dy, x, moments, /*by_row=*/false, to);
        if (!to.Wanted(0)) return;
        const Tensor dx = InPlaceOf(dy);
        kLaunch<kernels::BatchNormBackward>(device, Width::OfCells(m.rows, m.columns), dx.data(),
                                            dy.data(), x.data(), moments.data(), scale.data(),
                                            sums.data(), training, m.rows, m.columns, unpadded);
        to.Add(0, dx);
      });
}

LayerNorm::LayerNorm(Parameters& parameters, const std::string& name, std::int64_t features)
    : weight(parameters.Add(name + ".weight", {features}, Init::Constant(1))),
      bias(parameters.Add(name + ".bias", {features}, Init::Constant(0))) {}

Tensor LayerNorm::operator()(const Tensor& x) const {
  const kernels::Columns m = AsMatrix("LayerNorm", x, {&weight, &bias});
  const Tensor y = Tensor::Like(x);
  const Tensor moments = Tensor::Empty(x.device(), {2, m.rows});
  LaunchOnRows<kernels::LayerNorm>(x.device(), m.rows, m.columns, y.data(), moments.data(),
                                   x.data(), weight.data(), bias.data(), epsilon);
  return WithGradient(
      y, {x, weight, bias}, [=, scale = weight](const Tensor& dy, InputGradients& to) {
        SumForWeightAndBias(m, dy, x, moments, /*by_row=*/true, to);
        if (!to.Wanted(0)) return;
        const auto [dx, add] = to.Into(0);
        LaunchOnRows<kernels::LayerNormBackward>(x.device(), m.rows, m.columns, dx.data(), add,
                                                 dy.data(), x.data(), moments.data(), scale.data());
      });
}

}  // namespace stepgraph

#include "stepgraph/ops/norm.h"

#include "kernels/norm.h"
#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/ops/autodiff.h"
#include "tensors/tensor_access.h"

namespace stepgraph {
namespace {

// x as a matrix whose columns are the features.
struct Matrix {
  Matrix(const char* op, const Tensor& x, std::initializer_list<const Tensor*> per_feature) {
    RequireFloats(op, {&x});
    for (const Tensor* tensor : per_feature) {
      RequireFloats(op, {tensor, &x});
      if (x.shape().rank() < (x.padded() ? 2 : 1) || tensor->shape() != Shape{x.shape()[-1]} ||
          x.shape()[-1] == 0) {
        Reject("%s: the input is %s, and its last axis should hold %d features", op,
               x.shape().ToString(), tensor->elements());
      }
    }
    columns = x.shape()[-1];
    rows = x.elements() / columns;
    parts = kernels::PartsFor(rows);
  }

  Index rows, columns, parts;
};

// Writes the gradients of the weight and the bias, inputs 1 and 2. Returns them as [2, columns],
// without what had accumulated before.
Tensor SumForWeightAndBias(const Matrix& m, const Tensor& dy, const Tensor& x,
                           const Tensor& moments, bool by_row, InputGradients& to) {
  const Device device = x.device();
  const Tensor partial = Tensor::Empty(device, {2, m.parts, m.columns});
  Tensor sums = Tensor::Empty(device, {2, m.columns});
  kLaunch<kernels::NormSums>(device, Width::OfColumns(m.columns, m.parts), partial.data(),
                             dy.data(), x.data(), moments.data(), by_row, m.rows, m.columns,
                             m.parts);
  const InputGradients::Target weight = to.Into(1);
  const InputGradients::Target bias = to.Into(2);
  kLaunch<kernels::FinishNormSums>(device, Width::OfColumns(m.columns, 2), sums.data(),
                                   DataOrNull(weight.tensor), weight.add, DataOrNull(bias.tensor),
                                   bias.add, partial.data(), m.columns, m.parts);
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
  const Matrix m("BatchNorm", x, {&weight, &bias, &running_mean, &running_var});
  const Device device = x.device();
  const LiveCount unpadded = x.Live(m.columns);
  const Tensor partial = training ? Tensor::Empty(device, {2, m.parts, m.columns}) : Tensor();
  if (training) {
    kLaunch<kernels::PartMoments>(device, Width::OfColumns(m.columns, m.parts), partial.data(),
                                  x.data(), m.columns, m.parts, unpadded);
  }
  const Tensor moments = Tensor::Empty(device, {2, m.columns});
  kLaunch<kernels::ChannelMoments>(device, Width::OfRows(m.columns, m.parts), moments.data(),
                                   running_mean.data(), running_var.data(),
                                   num_batches_tracked.data<Index>(), DataOrNull(partial), momentum,
                                   epsilon, m.columns, m.parts, unpadded);
  const Tensor y = Tensor::Like(x);
  kLaunch<kernels::BatchNorm>(device, Width::OfEach(x.elements()), y.data(), x.data(),
                              moments.data(), weight.data(), bias.data(), m.rows, m.columns,
                              unpadded);
  return WithGradient(
      y, {x, weight, bias}, [=, scale = weight](const Tensor& dy, InputGradients& to) {
        const Tensor sums = SumForWeightAndBias(m, dy, x, moments, /*by_row=*/false, to);
        if (!to.Wanted(0)) return;
        const Tensor dx = Tensor::Like(x);
        kLaunch<kernels::BatchNormBackward>(device, Width::OfEach(x.elements()), dx.data(),
                                            dy.data(), x.data(), moments.data(), scale.data(),
                                            sums.data(), training, m.rows, m.columns, unpadded);
        to.Add(0, dx);
      });
}

LayerNorm::LayerNorm(Parameters& parameters, const std::string& name, std::int64_t features)
    : weight(parameters.Add(name + ".weight", {features}, Init::Constant(1))),
      bias(parameters.Add(name + ".bias", {features}, Init::Constant(0))) {}

Tensor LayerNorm::operator()(const Tensor& x) const {
  const Matrix m("LayerNorm", x, {&weight, &bias});
  const Width width = Width::OfRows(m.rows, m.columns);
  const Tensor y = Tensor::Like(x);
  const Tensor moments = Tensor::Empty(x.device(), {2, m.rows});
  kLaunch<kernels::LayerNorm>(x.device(), width, y.data(), moments.data(), x.data(), weight.data(),
                              bias.data(), epsilon, m.rows, m.columns);
  return WithGradient(
      y, {x, weight, bias}, [=, scale = weight](const Tensor& dy, InputGradients& to) {
        SumForWeightAndBias(m, dy, x, moments, /*by_row=*/true, to);
        if (!to.Wanted(0)) return;
        const Tensor dx = Tensor::Like(x);
        kLaunch<kernels::LayerNormBackward>(x.device(), width, dx.data(), dy.data(), x.data(),
                                            moments.data(), scale.data(), m.rows, m.columns);
        to.Add(0, dx);
      });
}

}  // namespace stepgraph

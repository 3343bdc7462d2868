#include "building_blocks.h"
#include "kernels/linear.h"
#include "stepgraph/internal/ops/launch.h"
#include "tensors/tensor_access.h"

namespace stepgraph {

void ApplyBiasRelu(Device device, float* y, const float* bias, Index rows, Index columns,
                   bool relu) {
  if (bias != nullptr || relu) {
    kLaunch<kernels::BiasRelu>(device, Width::OfEach(rows * columns), y, bias, rows, columns, relu);
  }
}

Tensor UndoBiasRelu(const Tensor& dy, const Tensor& y, const InputGradients::Target& bias,
                    bool tall) {
  const bool sum = bias.tensor.defined();
  if (!sum && !y.defined()) return dy;
  const Device device = dy.device();
  const Index columns = dy.shape()[-1];
  const Index rows = dy.shape().With(-1, 1).elements();
  const Index parts = tall ? kernels::PartsFor(rows) : 1;
  Tensor dz = y.defined() ? Tensor::Like(dy) : dy;
  const Tensor sums = sum && tall ? Tensor::Empty(device, {parts, columns}) : bias.tensor;
  kLaunch<kernels::BiasReluBackward>(device, Width::OfColumns(columns, parts), dz.data(),
                                     DataOrNull(sums), dy.data(), DataOrNull(y), rows, columns,
                                     parts, bias.add && !tall);
  if (sum && tall) {
    kLaunch<kernels::BiasReluBackward>(device, Width::OfColumns(columns, 1), nullptr,
                                       bias.tensor.data(), sums.data(), nullptr, parts, columns, 1,
                                       bias.add);
  }
  return dz;
}

}  // namespace stepgraph

#include "building_blocks.h"
#include "kernels/linear.h"
#include "stepgraph/internal/ops/launch.h"
#include "tensors/tensor_access.h"

namespace stepgraph {

void ApplyBiasRelu(Device device, float* y, const float* bias, Index rows, Index columns,
                   bool relu) {
  if (bias != nullptr || relu) {
    kLaunch<kernels::BiasRelu>(device, Width::OfCells(rows, columns), y, bias, rows, columns, relu);
  }
}

Tensor UndoBiasRelu(const Tensor& dy, const Tensor& y, const InputGradients::Target& bias) {
  const bool sum = bias.tensor.defined();
  if (!sum && !y.defined()) return dy;
  const Device device = dy.device();
  const Index columns = dy.shape()[-1];
  const kernels::Columns all = kernels::InParts(device, dy.shape().With(-1, 1).elements(), columns);
  const bool in_parts = sum && all.parts > 1;
  Tensor dz = y.defined() ? InPlaceOf(dy) : dy;
  const Tensor sums = in_parts ? Tensor::Empty(device, {all.parts, columns}) : bias.tensor;
  kLaunch<kernels::BiasReluBackward>(device, Width::OfColumns(all), dz.data(), DataOrNull(sums),
                                     dy.data(), DataOrNull(y), all, bias.add && !in_parts);
  if (in_parts) {
    const kernels::Columns parts{all.parts, columns, 1};
    kLaunch<kernels::BiasReluBackward>(device, Width::OfColumns(parts), nullptr, bias.tensor.data(),
                                       sums.data(), nullptr, parts, bias.add);
  }
  return dz;
}

}  // namespace stepgraph

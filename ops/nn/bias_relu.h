#pragma once

#include "stepgraph/ops/autodiff.h"

namespace stepgraph {

// In place. `bias` may be null, and with nothing to apply nothing is launched.
void ApplyBiasRelu(Device device, float* y, const float* bias, std::int64_t rows,
                   std::int64_t columns, bool relu);

// For y = ReLU(z + bias) along the last axis: writes the bias's gradient, if wanted, and returns
// z's. Without `y` there was no ReLU. `tall` spreads the rows over the device, for one more launch.
Tensor UndoBiasRelu(const Tensor& dy, const Tensor& y, const InputGradients::Target& bias,
                    bool tall);

// Linear, once its arguments are checked.
Tensor ApplyLinear(const Tensor& x, const Tensor& weight, const Tensor& bias, bool relu, bool tall);

}  // namespace stepgraph

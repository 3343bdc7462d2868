#pragma once

#include "kernels/sliding_window.h"

// CPU kernels that call oneDNN. `outputs` counts the output channels, and `bias` may be null. No
// size is 0, and gradients are overwritten.
namespace stepgraph::onednn {

void Convolve(float* y, const float* x, const float* weight, const float* bias, bool relu,
              std::int64_t outputs, kernels::SlidingWindow window);
void InputGradient(float* dx, const float* dy, const float* weight, std::int64_t outputs,
                   kernels::SlidingWindow window);
void WeightGradient(float* dweight, const float* dy, const float* x, std::int64_t outputs,
                    kernels::SlidingWindow window);

}  // namespace stepgraph::onednn

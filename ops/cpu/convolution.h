#pragma once

#include "kernels/sliding_window.h"

// Convolutions on the CPU. `outputs` counts the output channels, and `bias` may be null. No size is
// 0, the padding is less than the filter's size, and gradients are overwritten.
namespace stepgraph::kernels {

// These share out the images among the threads, which take the faster of the methods below.
void Convolve(float* y, const float* x, const float* weight, const float* bias, bool relu,
              Index outputs, SlidingWindow window);
void ConvolveInputGradient(float* dx, const float* dy, const float* weight, Index outputs,
                           SlidingWindow window);
void ConvolveWeightGradient(float* dweight, const float* dy, const float* x, Index outputs,
                            SlidingWindow window);

// oneDNN's direct convolution. It suits all sizes, and is the reference for the other method.
struct DirectConvolution {
  void Forward(float* y, const float* x, const float* weight, const float* bias, bool relu) const;
  void InputGradient(float* dx, const float* dy, const float* weight) const;
  void WeightGradient(float* dweight, const float* dy, const float* x) const;

  Index outputs;
  SlidingWindow w;
};

// Winograd's method, for 3 by 3 filters over many channels.
struct WinogradConvolution {
  bool Suits() const;
  void Forward(float* y, const float* x, const float* weight, const float* bias, bool relu) const;
  void InputGradient(float* dx, const float* dy, const float* weight) const;
  void WeightGradient(float* dweight, const float* dy, const float* x) const;

  Index outputs;
  SlidingWindow w;
};

}  // namespace stepgraph::kernels

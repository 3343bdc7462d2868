#include "cpu/convolution.h"

#include <cmath>

#include "building_blocks.h"
#include "kernels/image.h"
#include "slide_over.h"
#include "stepgraph/internal/ops/gemm.h"
#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/ops/image.h"
#include "stepgraph/ops/layout.h"
#include "tensors/tensor_access.h"

namespace stepgraph {
namespace {

using kernels::SlidingWindow;

Tensor Patches(const Tensor& x, const SlidingWindow& w) {
  Tensor patches = Tensor::Empty(x.device(), {w.outputs(), w.rows * w.columns * w.channels});
  kLaunch<kernels::Im2Col>(x.device(), Width::OfCells(w.outputs(), w.columns * w.channels),
                           patches.data(), x.data(), w);
  return patches;
}

// With the windows laid out as rows, a convolution is a linear layer. Those rows are many times the
// size of x, so the backward pass makes them again. `weight` is in their order.
Tensor AsProduct(const Tensor& x, const Tensor& weight, const Tensor& bias, bool relu,
                 const SlidingWindow& w) {
  const Device device = x.device();
  const Index rows = w.outputs();
  const Index outputs = weight.shape()[0];
  const Index inputs = weight.shape().With(0, 1).elements();
  const Tensor y = Tensor::Like(x, {w.images, w.out_height, w.out_width, outputs});
  Multiply(device, {rows,
                    outputs,
                    inputs,
                    {Patches(x, w).data()},
                    {weight.data(), true},
                    y.data(),
                    /*add=*/false,
                    DataOrNull(bias),
                    relu});
  return WithGradient(
      y, {x, weight, bias}, [=, mask = relu ? y : Tensor()](const Tensor& dy, InputGradients& to) {
        const Tensor dz = UndoBiasRelu(dy, mask, to.Into(2));
        if (const auto [dw, add] = to.Into(1); dw.defined()) {
          Multiply(
              device,
              {outputs, inputs, rows, {dz.data(), true}, {Patches(x, w).data()}, dw.data(), add});
        }
        if (!to.Wanted(0)) return;
        const Tensor dpatches = Tensor::Empty(device, {rows, inputs});
        Multiply(device, {rows, inputs, outputs, {dz.data()}, {weight.data()}, dpatches.data()});
        const Tensor dx = Tensor::Like(x);
        kLaunch<kernels::Im2ColBackward>(device, kernels::WidthOverWindows(w), dx.data(),
                                         dpatches.data(), w);
        to.Add(0, dx);
      });
}

Tensor OnCpu(const Tensor& x, const Tensor& weight, const Tensor& bias, bool relu,
             const SlidingWindow& w) {
  const Index outputs = weight.shape()[0];
  const Tensor y = Tensor::Like(x, {w.images, w.out_height, w.out_width, outputs});
  RunOp(x.device(), [&](const Stream& stream) {
    cpu::Launch(stream, "Convolve", kernels::Convolve, y.data(), x.data(), weight.data(),
                DataOrNull(bias), relu, outputs, w);
  });
  return WithGradient(
      y, {x, weight, bias}, [=, mask = relu ? y : Tensor()](const Tensor& dy, InputGradients& to) {
        const Tensor dz = UndoBiasRelu(dy, mask, to.Into(2));
        const auto add = [&](std::size_t input, const char* name, auto* kernel, const Tensor& like,
                             const Tensor& other) {
          if (!to.Wanted(input)) return;
          const Tensor gradient = Tensor::Like(like);
          RunOp(dy.device(), [&](const Stream& stream) {
            cpu::Launch(stream, name, kernel, gradient.data(), dz.data(), other.data(), outputs, w);
          });
          to.Add(input, gradient);
        };
        add(1, "ConvolveWeightGradient", kernels::ConvolveWeightGradient, weight, x);
        add(0, "ConvolveInputGradient", kernels::ConvolveInputGradient, x, weight);
      });
}

}  // namespace

Conv2d::Conv2d(Parameters& parameters, const std::string& name, std::int64_t inputs,
               std::int64_t outputs, std::int64_t kernel_size, const Options& options)
    : stride(options.stride), padding(options.padding) {
  Require(inputs > 0 && outputs > 0 && kernel_size > 0,
          "layer %s would have %d inputs, %d outputs and a kernel of %d", name, inputs, outputs,
          kernel_size);
  const Shape shape = {outputs, inputs, kernel_size, kernel_size};
  const Init init = Init::Uniform(1 / std::sqrt(static_cast<float>(shape.With(0, 1).elements())));
  weight = parameters.Add(name + ".weight", shape, init);
  if (options.bias == Bias::kLearned) bias = parameters.Add(name + ".bias", {outputs}, init);
}

Tensor Conv2d::operator()(const Tensor& x, Fused then) const {
  RequireFloats("Conv2d", {&x, &weight, &bias});
  RequireUnpadded("Conv2d", {&weight, &bias});
  const Shape& filters = weight.shape();
  if (filters.rank() != 4) {
    Reject("Conv2d: the weight is %s, and needs four axes", filters.ToString());
  }
  if (bias.defined() && bias.shape() != Shape{filters[0]}) {
    Reject("Conv2d: the bias is %s, and the weight has %d outputs", bias.shape().ToString(),
           filters[0]);
  }
  const SlidingWindow w = SlideOver("Conv2d", x, filters[2], filters[3], stride, padding);
  if (w.channels != filters[1]) {
    Reject(
        "Conv2d: the input is %s, and its last axis should hold %d channels. If they come first, "
        "use Permute(x, {0, 2, 3, 1})",
        x.shape().ToString(), filters[1]);
  }
  // oneDNN takes neither empty tensors nor, reliably, windows that lie wholly in the padding.
  const bool ordinary =
      x.elements() > 0 && filters.elements() > 0 && padding < w.rows && padding < w.columns;
  if (x.device().backend() == Backend::kCpu && ordinary) {
    return OnCpu(x, weight, bias, then == Fused::kRelu, w);
  }
  return AsProduct(x, Permute(weight, {0, 2, 3, 1}), bias, then == Fused::kRelu, w);
}

}  // namespace stepgraph

#include "stepgraph/ops/linear.h"

#include <cmath>

#include "building_blocks.h"
#include "stepgraph/internal/ops/gemm.h"
#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/internal/require.h"
#include "tensors/tensor_access.h"

namespace stepgraph {

Linear::Linear(Parameters& parameters, const std::string& name, std::int64_t inputs,
               std::int64_t outputs, Bias with) {
  Require(inputs > 0 && outputs > 0, "layer %s would have %d inputs and %d outputs", name, inputs,
          outputs);
  const Init init = Init::Uniform(1 / std::sqrt(static_cast<float>(inputs)));
  weight = parameters.Add(name + ".weight", {outputs, inputs}, init);
  if (with == Bias::kLearned) bias = parameters.Add(name + ".bias", {outputs}, init);
}

Tensor Linear::operator()(const Tensor& x, Fused then) const {
  RequireFloats("Linear", {&x, &weight, &bias});
  RequireUnpadded("Linear", {&weight, &bias});
  if (weight.shape().rank() != 2) {
    Reject("Linear: the weight is %s, and needs two axes", weight.shape().ToString());
  }
  const Index outputs = weight.shape()[0];
  const Index inputs = weight.shape()[1];
  if (x.shape().rank() < (x.padded() ? 2 : 1) || x.shape()[-1] != inputs) {
    Reject("Linear: the input is %s, and its last axis should hold %d features",
           x.shape().ToString(), inputs);
  }
  if (bias.defined() && bias.elements() != outputs) {
    Reject("Linear: the bias is %s, for %d outputs", bias.shape().ToString(), outputs);
  }
  const bool relu = then == Fused::kRelu;
  const Index rows = x.shape().With(-1, 1).elements();
  const Tensor y = Tensor::Like(x, x.shape().With(-1, outputs));
  Multiply(x.device(), {.m = rows,
                        .n = outputs,
                        .k = inputs,
                        .a = {x.data()},
                        .b = {weight.data(), true},
                        .c = y.data(),
                        .bias = DataOrNull(bias),
                        .relu = relu});

  return WithGradient(
      y, {x, weight, bias},
      [=, weight = weight, mask = relu ? y : Tensor()](const Tensor& dy, InputGradients& to) {
        const Tensor dz = UndoBiasRelu(dy, mask, to.Into(2));
        const auto [dw, add_to_dw] = to.Into(1);
        const auto [dx, add_to_dx] = to.Into(0);
        MultiplyBoth(
            x.device(),
            {outputs, inputs, rows, {dz.data(), true}, {x.data()}, DataOrNull(dw), add_to_dw},
            {rows, inputs, outputs, {dz.data()}, {weight.data()}, DataOrNull(dx), add_to_dx});
      });
}

}  // namespace stepgraph

// Inside the layer, time is the first axis, so that each step's rows lie together. A padded batch's
// padding goes along as ordinary rows: they stay finite, and their gradients stay zero.

#include "stepgraph/ops/recurrent.h"

#include <cmath>

#include "kernels/recurrent.h"
#include "stepgraph/internal/ops/gemm.h"
#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/ops/autodiff.h"
#include "stepgraph/ops/elementwise.h"
#include "stepgraph/ops/layout.h"
#include "stepgraph/ops/linear.h"
#include "tensors/tensor_access.h"

namespace stepgraph {
namespace {

// The same elements, as a batch padded to `bucket`, or as no padded batch if that is 0.
Tensor WithBucket(const Tensor& x, const Shape& shape, std::int64_t bucket) {
  return WithGradient(TensorAccess::View(x, shape, bucket), {x},
                      [original = x.shape()](const Tensor& dy, InputGradients& to) {
                        to.Add(0, TensorAccess::View(dy, original, 0));
                      });
}

// Zeroes `to` if `from` is null.
void CopyFloats(Device device, float* to, const float* from, Index count) {
  const std::size_t bytes = static_cast<std::size_t>(count) * sizeof(float);
  RunOp(device, [&](const Stream& stream) {
    from != nullptr ? stream.CopyOnDevice(to, from, bytes) : stream.Zero(to, bytes);
  });
}

// `gates` holds what the inputs add to them, [length, batch, 4 * width], and is overwritten. The
// result is [length + 2, batch, width]: every hidden state from the start's on, and the last cell.
Tensor Recur(const Tensor& gates, const Tensor& weight, const Lstm::Memory& start) {
  const Device device = gates.device();
  const Index length = gates.shape()[0];
  const Index rows = gates.shape()[1];
  const Index width = weight.shape()[1];
  const Index each = rows * width;
  const Width cells_width = Width::OfCells(rows, width);
  const Tensor states = Tensor::Empty(device, {length + 2, rows, width});
  const Tensor cells = Tensor::Empty(device, {length, rows, width});
  const auto hidden = [=](Index t) { return states.data() + t * each; };
  const auto cell = [=](Index t) {
    return t < length ? cells.data() + t * each : hidden(length + 1);
  };
  const auto gate = [=](Index t) { return gates.data() + 4 * t * each; };

  CopyFloats(device, hidden(0), DataOrNull(start.hidden), each);
  CopyFloats(device, cell(0), DataOrNull(start.cell), each);
  const Tensor transposed = Transpose(weight.Detach());  // Once, and not in every product.
  for (Index t = 0; t < length; ++t) {
    Multiply(device,
             {rows, 4 * width, width, {hidden(t)}, {transposed.data()}, gate(t), /*add=*/true});
    kLaunch<kernels::LstmCell>(device, cells_width, hidden(t + 1), cell(t + 1), gate(t), cell(t),
                               rows, width);
  }

  return WithGradient(
      states, {gates, weight, start.hidden, start.cell}, [=](const Tensor& dy, InputGradients& to) {
        const Tensor dhidden = Tensor::Empty(device, {rows, width});
        const Tensor dcell = Tensor::Empty(device, {rows, width});
        Clear(dhidden);
        CopyFloats(device, dcell.data(), dy.data() + (length + 1) * each, each);
        for (Index t = length - 1; t >= 0; --t) {
          kLaunch<kernels::LstmCellBackward>(device, cells_width, gate(t), dcell.data(),
                                             dy.data() + (t + 1) * each, dhidden.data(),
                                             cell(t + 1), cell(t), rows, width);
          if (t == 0 && !to.Wanted(2)) break;
          Multiply(device, {rows, width, 4 * width, {gate(t)}, {weight.data()}, dhidden.data()});
        }
        if (const auto [dweight, add] = to.Into(1); dweight.defined()) {
          Multiply(
              device,
              {4 * width, width, length * rows, {gate(0), true}, {hidden(0)}, dweight.data(), add});
        }
        to.Add(0, gates);
        to.Add(2, dhidden);
        to.Add(3, dcell);
      });
}

}  // namespace

Lstm::Lstm(Parameters& parameters, const std::string& name, std::int64_t inputs,
           std::int64_t width) {
  Require(inputs > 0 && width > 0, "layer %s would have %d inputs and a width of %d", name, inputs,
          width);
  const Init init = Init::Uniform(1 / std::sqrt(static_cast<float>(width)));
  weight_ih = parameters.Add(name + ".weight_ih_l0", {4 * width, inputs}, init);
  weight_hh = parameters.Add(name + ".weight_hh_l0", {4 * width, width}, init);
  bias_ih = parameters.Add(name + ".bias_ih_l0", {4 * width}, init);
  bias_hh = parameters.Add(name + ".bias_hh_l0", {4 * width}, init);
}

Lstm::Output Lstm::operator()(const Tensor& x, const Memory& start) const {
  RequireFloats("Lstm", {&x, &weight_ih, &weight_hh, &start.hidden, &start.cell});
  RequireUnpadded("Lstm", {&weight_ih, &weight_hh});
  const Index width = weight_hh.shape()[-1];
  if (weight_hh.shape() != Shape{4 * width, width} || weight_ih.shape()[0] != 4 * width) {
    Reject("Lstm: the weights are %s and %s, and need four gates of one width",
           weight_ih.shape().ToString(), weight_hh.shape().ToString());
  }
  if (x.shape().rank() != 3 || x.shape()[1] == 0 || x.shape()[2] != weight_ih.shape()[-1]) {
    Reject("Lstm: the input is %s, and should be [batch, length, %d] with a length of at least 1",
           x.shape().ToString(), weight_ih.shape()[-1]);
  }
  const Index rows = x.shape()[0];
  const Index length = x.shape()[1];
  for (const Tensor& state : {start.hidden, start.cell}) {
    if (!state.defined()) continue;
    if (state.shape() != Shape{rows, width}) {
      Reject("Lstm: a starting state is %s, and should be [%d, %d]", state.shape().ToString(), rows,
             width);
    }
    RequireSamePadding("Lstm", x, state);
  }

  const Tensor by_time = Permute(WithBucket(x, x.shape(), 0), {1, 0, 2});
  const Tensor states = Recur(Linear(weight_ih, bias_ih + bias_hh)(by_time), weight_hh, start);
  const std::int64_t bucket = TensorAccess::Bucket(x);
  const auto state = [&](Index i) {
    return WithBucket(Slice(states, 0, i, i + 1), {rows, width}, bucket);
  };
  return {WithBucket(Permute(Slice(states, 0, 1, length + 1), {1, 0, 2}), {rows, length, width},
                     bucket),
          {state(length), state(length + 1)}};
}

}  // namespace stepgraph

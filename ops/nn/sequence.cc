#include "stepgraph/ops/sequence.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "building_blocks.h"
#include "kernels/sequence.h"
#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/ops/autodiff.h"
#include "stepgraph/ops/elementwise.h"
#include "stepgraph/ops/layout.h"
#include "tensors/tensor_access.h"

namespace stepgraph {
namespace {

// At most this many owners share out the table's rows in EmbedBackward. The CPU uses one.
constexpr std::uint64_t kOwnersOnCuda = 256;

Tensor SoftmaxOfRows(const Tensor& x, bool causal) {
  const Index columns = x.shape()[-1];
  const Index rows = columns > 0 ? x.elements() / columns : 0;
  const Tensor y = Tensor::Like(x);
  LaunchOnRows<kernels::Softmax>(x.device(), rows, columns, y.data(), x.data(), causal);
  return WithGradient(y, {x}, [=](const Tensor& dy, InputGradients& to) {
    const Tensor dx = Tensor::Like(y);
    LaunchOnRows<kernels::SoftmaxBackward>(y.device(), rows, columns, dx.data(), dy.data(),
                                           y.data());
    to.Add(0, dx);
  });
}

}  // namespace

Embedding::Embedding(Parameters& parameters, const std::string& name, std::int64_t count,
                     std::int64_t width)
    : weight(parameters.Add(name + ".weight", {count, width}, Init::Normal(1))) {}

Tensor Embedding::operator()(const Tensor& indices) const {
  RequireFloats("Embedding", {&weight});
  const Device device = weight.device();
  const bool wide = RequireIntegers("Embedding", indices, device);
  if (weight.shape().rank() != 2 || weight.shape()[0] == 0 || weight.padded()) {
    Reject("Embedding: the table is %s, and needs two axes, some rows and no padding",
           weight.shape().ToString());
  }
  const Index count = weight.shape()[0];
  const Index width = weight.shape()[1];
  std::vector<Index> sizes(indices.shape().dims().begin(), indices.shape().dims().end());
  sizes.push_back(width);
  const Tensor y = Tensor::Like(indices, Shape(sizes));
  kLaunch<kernels::Embed>(device, Width::OfCells(indices.elements(), width), y.data(),
                          weight.data(), ArrayView(indices).data, wide, indices.elements(), count,
                          width);
  return WithGradient(y, {weight}, [=](const Tensor& dy, InputGradients& to) {
    const auto [dtable, add] = to.Into(0);
    if (!add) Clear(dtable);
    const auto owners = static_cast<Index>(
        device.backend() == Backend::kCpu
            ? 1
            : std::min(std::bit_ceil(static_cast<std::uint64_t>(count)), kOwnersOnCuda));
    kLaunch<kernels::EmbedBackward>(device, Width::OfCells(owners, width), dtable.data(), dy.data(),
                                    ArrayView(indices).data, wide, count, width, owners,
                                    indices.Live());
  });
}

Tensor Softmax(const Tensor& x) {
  RequireFloats("Softmax", {&x});
  Require(AxisOf("Softmax", x, -1) > 0 || !x.padded(),
          "Softmax would sum over the padding of a batch; do without buckets");
  return SoftmaxOfRows(x, /*causal=*/false);
}

Tensor CausalAttention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                       std::int64_t heads) {
  RequireSameShape("CausalAttention", queries, keys);
  RequireSameShape("CausalAttention", queries, values);
  const Shape& shape = queries.shape();
  if (shape.rank() != 3 || heads < 1 || shape[2] % heads != 0) {
    Reject("CausalAttention needs [batch, length, width] with a width that %d heads divide, not %s",
           heads, shape.ToString());
  }
  const Index depth = shape[2] / heads;
  const auto by_head = [&](const Tensor& x) {
    return Permute(x.Reshape({shape[0], shape[1], heads, depth}), {0, 2, 1, 3});
  };
  const Tensor q = by_head(queries);
  const Tensor scores = BatchedProduct(q, by_head(keys), /*b_transposed=*/true);
  const Tensor weights =
      SoftmaxOfRows(scores / std::sqrt(static_cast<float>(depth)), /*causal=*/true);
  return Permute(BatchedProduct(weights, by_head(values), /*b_transposed=*/false), {0, 2, 1, 3})
      .Reshape(shape);
}

}  // namespace stepgraph

#include <algorithm>

#include "building_blocks.h"
#include "stepgraph/internal/ops/gemm.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/ops/autodiff.h"
#include "stepgraph/ops/linear.h"
#include "tensors/tensor_access.h"

namespace stepgraph {
namespace {

std::span<const std::int64_t> Leading(const Tensor& x) {
  return x.shape().dims().first(x.shape().dims().size() - 2);
}

}  // namespace

Tensor BatchedProduct(const Tensor& a, const Tensor& b, bool b_transposed) {
  const std::int64_t batches = Shape(Leading(b)).elements();
  const std::int64_t m = b.shape().rank() == 2 ? a.shape().With(-1, 1).elements() : a.shape()[-2];
  const std::int64_t k = a.shape()[-1];
  const std::int64_t n = b.shape()[b_transposed ? -2 : -1];
  const auto multiply = [batches, device = a.device()](Gemm gemm) {
    gemm.batches = batches;
    Multiply(device, gemm);
  };
  const Tensor y = Tensor::Like(a, a.shape().With(-1, n));
  multiply({m, n, k, {a.data()}, {b.data(), b_transposed}, y.data()});
  return WithGradient(y, {a, b}, [=](const Tensor& dy, InputGradients& to) {
    if (const auto [da, add] = to.Into(0); da.defined()) {
      multiply({m, k, n, {dy.data()}, {b.data(), !b_transposed}, da.data(), add});
    }
    if (const auto [db, add] = to.Into(1); db.defined()) {
      multiply(b_transposed ? Gemm{n, k, m, {dy.data(), true}, {a.data()}, db.data(), add}
                            : Gemm{k, n, m, {a.data(), true}, {dy.data()}, db.data(), add});
    }
  });
}

Tensor MatMul(const Tensor& a, const Tensor& b) {
  RequireFloats("MatMul", {&a, &b});
  if (a.shape().rank() < 2 || b.shape().rank() < 2 || a.shape()[-1] != b.shape()[-2]) {
    Reject("MatMul: %s cannot be multiplied by %s", a.shape().ToString(), b.shape().ToString());
  }
  if (b.shape().rank() == 2) {
    Require(!b.padded(), "MatMul would sum over the padding of a batch; do without buckets");
    return BatchedProduct(a, b, /*b_transposed=*/false);
  }
  const std::int64_t bucket = std::max(TensorAccess::Bucket(a), TensorAccess::Bucket(b));
  const auto expand = [&](const Tensor& x) {
    std::vector<std::int64_t> sizes = CommonSizes("MatMul", Leading(a), Leading(b));
    sizes.insert(sizes.end(), {x.shape()[-2], x.shape()[-1]});
    return Expand("MatMul", x, Shape(sizes), bucket);
  };
  const Tensor left = expand(a);
  return BatchedProduct(left, expand(b), /*b_transposed=*/false);
}

}  // namespace stepgraph

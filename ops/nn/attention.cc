#include "kernels/attention.h"

#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/ops/autodiff.h"
#include "stepgraph/ops/sequence.h"
#include "tensors/tensor_access.h"

namespace stepgraph {
namespace {

// `parts` is how many of the queries, keys and values lie side by side in x.
kernels::Heads HeadsOf(const Tensor& x, std::int64_t heads, std::int64_t parts) {
  const Shape& shape = x.shape();
  if (shape.rank() != 3 || heads < 1 || shape[2] % parts != 0 || shape[2] / parts % heads != 0) {
    Reject(
        "CausalAttention needs [batch, length, %swidth] with a width that %d heads divide, not %s",
        parts > 1 ? "3 * " : "", heads, shape.ToString());
  }
  return {shape[0], shape[1], heads, shape[2] / parts / heads, shape[2]};
}

// The queries, keys and values start `apart` elements into their tensors, twice that, and so on.
// If that is not 0, the three tensors are the same one.
Tensor Attend(const Tensor& q, const Tensor& k, const Tensor& v, kernels::Heads h, Index apart) {
  const Device device = q.device();
  const Tensor y = Tensor::Like(q, {h.batch, h.length, h.width()});
  const Tensor log_sums = Tensor::Empty(device, {h.count(), h.length});
  if (y.elements() > 0) {
    kLaunch<kernels::Attention>(device, y.data(), log_sums.data(), q.data(), k.data() + apart,
                                v.data() + 2 * apart, h);
  }
  return WithGradient(y, {q, k, v}, [=](const Tensor& dy, InputGradients& to) {
    const Tensor dq = Tensor::Like(q);
    const Tensor dk = apart > 0 ? dq : Tensor::Like(q);
    const Tensor dv = apart > 0 ? dq : Tensor::Like(q);
    if (y.elements() > 0) {
      kLaunch<kernels::AttentionBackward>(
          device, dq.data(), dk.data() + apart, dv.data() + 2 * apart, dy.data(), y.data(),
          log_sums.data(), q.data(), k.data() + apart, v.data() + 2 * apart, h);
    }
    to.Add(0, dq);
    if (apart > 0) return;
    to.Add(1, dk);
    to.Add(2, dv);
  });
}

}  // namespace

Tensor CausalAttention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                       std::int64_t heads) {
  RequireSameShape("CausalAttention", queries, keys);
  RequireSameShape("CausalAttention", queries, values);
  return Attend(queries, keys, values, HeadsOf(queries, heads, 1), 0);
}

Tensor CausalAttention(const Tensor& together, std::int64_t heads) {
  RequireFloats("CausalAttention", {&together});
  const kernels::Heads h = HeadsOf(together, heads, 3);
  return Attend(together, together, together, h, h.width());
}

}  // namespace stepgraph

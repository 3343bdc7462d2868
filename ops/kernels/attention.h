#pragma once

#include "stepgraph/internal/ops/exponential.h"

// Causal attention keeps no scores. The forward pass leaves the log of each query's sum of exps in
// `log_sums`, [batch, heads, length], from which the backward pass gets any weight again.
namespace stepgraph::kernels {

// Heads are numbered through the batch. The result and its gradient are [batch, length, width]. The
// rows of the queries, keys and values, and of their gradients, lie `step` apart.
struct Heads {
  STEPGRAPH_HOST_DEVICE Index count() const { return batch * per_row; }
  STEPGRAPH_HOST_DEVICE Index width() const { return per_row * depth; }
  STEPGRAPH_KERNEL float scale() const { return 1 / sqrtf(static_cast<float>(depth)); }
  // Where a head starts, in an array whose rows lie `row_step` apart.
  STEPGRAPH_KERNEL Index Start(Index head, Index row_step) const {
    return head / per_row * length * row_step + head % per_row * depth;
  }

  Index batch, length, per_row, depth, step;
};

STEPGRAPH_KERNEL float Dot(const float* a, const float* b, Index n) {
  float sum = 0;
  for (Index i = 0; i < n; ++i) sum += a[i] * b[i];
  return sum;
}

STEPGRAPH_KERNEL void AddMultiple(float* to, float factor, const float* from, Index n) {
  for (Index i = 0; i < n; ++i) to[i] += factor * from[i];
}

struct Attention {
  STEPGRAPH_KERNEL static void Run(auto threads, float* y, float* log_sums, const float* q,
                                   const float* k, const float* v, Heads h) {
    threads.ForEach(h.count() * h.length, [=](Index query) {
      const Index row = query % h.length;
      const Index first = h.Start(query / h.length, h.step);
      const auto score = [=](Index key) {
        return Dot(q + first + row * h.step, k + first + key * h.step, h.depth) * h.scale();
      };
      float most = -INFINITY;
      float total = 0;
      for (Index key = 0; key <= row; ++key) most = Greater(most, score(key));
      for (Index key = 0; key <= row; ++key) total += ExpOf(score(key) - most);
      log_sums[query] = most + logf(total);
      float* out = y + h.Start(query / h.length, h.width()) + row * h.width();
      for (Index i = 0; i < h.depth; ++i) out[i] = 0;
      for (Index key = 0; key <= row; ++key) {
        AddMultiple(out, ExpOf(score(key) - most) / total, v + first + key * h.step, h.depth);
      }
    });
  }

  static void OnCpu(float* y, float* log_sums, const float* q, const float* k, const float* v,
                    Heads h);
  static void OnCuda(Device device, float* y, float* log_sums, const float* q, const float* k,
                     const float* v, Heads h);
};

struct AttentionBackward {
  STEPGRAPH_KERNEL static void Run(auto threads, float* dq, float* dk, float* dv, const float* dy,
                                   const float* y, const float* log_sums, const float* q,
                                   const float* k, const float* v, Heads h) {
    threads.ForEach(h.count(), [=](Index head) {
      for (Index row = 0; row < h.length; ++row) {
        const Index own = h.Start(head, h.step) + row * h.step;
        const Index out = h.Start(head, h.width()) + row * h.width();
        const float level = Dot(dy + out, y + out, h.depth);
        for (Index i = own; i < own + h.depth; ++i) dq[i] = dk[i] = dv[i] = 0;
        for (Index key = h.Start(head, h.step); key <= own; key += h.step) {
          const float weight =
              ExpOf(Dot(q + own, k + key, h.depth) * h.scale() - log_sums[head * h.length + row]);
          const float dscore = weight * (Dot(dy + out, v + key, h.depth) - level) * h.scale();
          AddMultiple(dv + key, weight, dy + out, h.depth);
          AddMultiple(dk + key, dscore, q + own, h.depth);
          AddMultiple(dq + own, dscore, k + key, h.depth);
        }
      }
    });
  }

  static void OnCpu(float* dq, float* dk, float* dv, const float* dy, const float* y,
                    const float* log_sums, const float* q, const float* k, const float* v, Heads h);
  static void OnCuda(Device device, float* dq, float* dk, float* dv, const float* dy,
                     const float* y, const float* log_sums, const float* q, const float* k,
                     const float* v, Heads h);
};

}  // namespace stepgraph::kernels

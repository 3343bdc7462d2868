#pragma once

#include "stepgraph/internal/ops/kernel.h"

namespace stepgraph::kernels {

STEPGRAPH_KERNEL float LiveOrFixed(const float* live, float fixed) {
  return live != nullptr ? *live : fixed;
}

// Sums the squares of the gradients in parts. ClipAndCount adds those up to get their norm.
struct SumSquares {
  STEPGRAPH_KERNEL static void Run(auto threads, float* sums, const float* gradients, Index n,
                                   Index parts, const float* live_scale, float fixed_scale) {
    const float scale = LiveOrFixed(live_scale, fixed_scale);
    const Columns all{n, 1, parts};
    const auto square = [=](Index, float g) { return (g * scale) * (g * scale); };
    threads.ForEachRow({parts, all.PartLength()}, [=](Index part, auto team) {
      const float sum = team.Sum(all.Height(part), square, gradients + all.Top(part));
      if (team.leader()) sums[part] = sum;
    });
  }
};

// What each update kernel does first. Its fields never change for one optimizer, so the audit loses
// nothing by their being in a struct.
struct ClipAndCount {
  // Returns the number of this update, from 1, or 0 to skip it. Clipping multiplies `scale`.
  STEPGRAPH_KERNEL Index Apply(auto threads, float& scale) const {
    bool updates = true;
    if (sums != nullptr) {
      const float* parts_sums = sums;
      const float length = sqrtf(threads.SumAll(parts, [=](Index i) { return parts_sums[i]; }));
      if (threads.leader()) *norm = length;
      updates = skip_nonfinite == 0 || length < INFINITY;
      // As in PyTorch, which adds 1e-6, and where a NaN norm spreads to every gradient.
      const float shrink = clip / (length + 1e-6F);
      if (clip > 0 && !(shrink >= 1)) scale *= shrink;
    }
    const Index count = threads.Advance(&counts[updates ? 0 : 1], arrivals);
    return updates ? count : 0;
  }

  const float* sums;  // Null if the norm is not needed.
  Index parts;
  float* norm;
  Index* counts;  // Of the updates made, and of those skipped.
  unsigned* arrivals;
  float clip;
  int skip_nonfinite;
};

// Each weight starts at a multiple of this many elements: a cache line, and the widest pack.
inline constexpr Index kWeightAlignment = 16;

// `of_groups` is null, or has a decay for each kWeightAlignment elements: negative outside a group.
STEPGRAPH_KERNEL float DecayAt(Index i, const float* of_groups, float usual) {
  const float own = of_groups != nullptr ? of_groups[i / kWeightAlignment] : -1;
  return own < 0 ? usual : own;
}

// `velocity` is null without momentum.
struct SgdUpdate {
  STEPGRAPH_KERNEL static void Run(auto threads, float* weights, const float* gradients,
                                   float fixed_rate, const float* live_rate, float fixed_decay,
                                   const float* live_decay, float fixed_scale,
                                   const float* live_scale, float fixed_momentum,
                                   const float* live_momentum, float* velocity, Index n,
                                   ClipAndCount prologue, const float* decays) {
    float scale = LiveOrFixed(live_scale, fixed_scale);
    if (prologue.Apply(threads, scale) == 0) return;
    const float rate = LiveOrFixed(live_rate, fixed_rate);
    const float usual_decay = LiveOrFixed(live_decay, fixed_decay);
    const float momentum = LiveOrFixed(live_momentum, fixed_momentum);
    threads.InPacks(n, [=](auto lanes) {
      const float decay = DecayAt(lanes.first, decays, usual_decay);
      const auto plain = [=](Index, float& w, float g) { w -= rate * (g * scale + decay * w); };
      if (velocity == nullptr) return lanes.Map(plain, weights, gradients);
      const auto update = [=](Index, float& w, float g, float& v) {
        v = momentum * v + (g * scale + decay * w);
        w -= rate * v;
      };
      lanes.Map(update, weights, gradients, velocity);
    });
  }
};

struct AdamConstants {
  // The host computes these in double, since 1 - 0.999F is off in its fifth digit.
  float rest1, rest2;  // 1 - beta
  float log1, log2;    // log(beta)
  float epsilon;
  int decoupled;
};

struct AdamUpdate {
  STEPGRAPH_KERNEL static void Run(auto threads, float* weights, const float* gradients,
                                   float fixed_rate, const float* live_rate, float fixed_decay,
                                   const float* live_decay, float fixed_scale,
                                   const float* live_scale, float* means, float* squares, Index n,
                                   ClipAndCount prologue, AdamConstants adam, const float* decays) {
    float scale = LiveOrFixed(live_scale, fixed_scale);
    const auto step = static_cast<float>(prologue.Apply(threads, scale));
    if (step == 0) return;
    const float rate = LiveOrFixed(live_rate, fixed_rate);
    const float usual_decay = LiveOrFixed(live_decay, fixed_decay);
    const float step_size = rate / -expm1f(step * adam.log1);
    const float unbias = 1 / sqrtf(-expm1f(step * adam.log2));
    threads.InPacks(n, [=](auto lanes) {
      const float decay = DecayAt(lanes.first, decays, usual_decay);
      const float coupled = adam.decoupled != 0 ? 0 : decay;
      const float kept = adam.decoupled != 0 ? 1 - rate * decay : 1;
      const auto update = [=](Index, float& w, float raw, float& m, float& v) {
        const float g = raw * scale + coupled * w;
        m += adam.rest1 * (g - m);
        v += adam.rest2 * (g * g - v);
        w = kept * w - step_size * m / (sqrtf(v) * unbias + adam.epsilon);
      };
      lanes.Map(update, weights, gradients, means, squares);
    });
  }
};

}  // namespace stepgraph::kernels

#include <dnnl.h>

#include <array>
#include <stdexcept>

#include "kernels/linear.h"
#include "stepgraph/internal/ops/cpu_threads.h"
#include "stepgraph/internal/ops/gemm.h"

namespace stepgraph {
namespace {

using kernels::Index;

// A part of c, which one thread computes.
struct Tile {
  Index top, bottom, left, right;
};

// Cuts c into `shares` tiles and returns one. It picks the squarest grid, as each tile reads its
// own rows of a and columns of b. Columns are cut at multiples of 16 floats, a cache line.
Tile TileOf(const Gemm& g, Index share, Index shares) {
  constexpr Index kNarrow = 96;  // On AVX-512, oneDNN is half as fast on a narrower one.
  const auto reads = [&](Index down) {
    const Index width = g.n / (shares / down);
    return g.m / down + (width < kNarrow ? 2 * kNarrow : width);
  };
  Index down = g.m < shares ? 1 : shares;
  for (Index other = 1; other < shares && g.k > 1; ++other) {
    if (shares % other == 0 && other <= g.m && reads(other) < reads(down)) down = other;
  }
  const Index across = shares / down;
  const auto edge = [&](Index i) { return i == across ? g.n : g.n * i / across / 16 * 16; };
  return {g.m * (share / across) / down, g.m * (share / across + 1) / down, edge(share % across),
          edge(share % across + 1)};
}

// For k = 1, as in a weight's gradient at batch 1. oneDNN's packing alone would take longer.
void OuterProduct(const Gemm& g, const Tile& tile) {
  const float* b = g.b.data + tile.left;
  const auto rows = [=, width = tile.right - tile.left](Index top, Index bottom) {
    for (Index row = top; row < bottom; ++row) {
      const float a = g.a.data[row];
      float* c = g.c + row * g.n + tile.left;
      if (g.add) {
        kernels::Simd(width, [=](Index i) { c[i] += a * b[i]; });
      } else {
        kernels::Simd(width, [=](Index i) { c[i] = a * b[i]; });
      }
    }
  };
  kernels::Vectorised([=](auto /*width*/) { rows(tile.top, tile.bottom); });
}

void WithOneDnn(const Gemm& g, const Tile& tile) {
  const auto& [a, b] = std::pair(g.a, g.b);
  const dnnl_status_t status =
      dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', tile.bottom - tile.top,
                 tile.right - tile.left, g.k, 1, a.data + tile.top * (a.transposed ? 1 : g.k),
                 a.transposed ? g.m : g.k, b.data + tile.left * (b.transposed ? g.k : 1),
                 b.transposed ? g.k : g.n, g.add ? 1 : 0, g.c + tile.top * g.n + tile.left, g.n);
  if (status != dnnl_success) throw std::runtime_error("oneDNN could not multiply the matrices");
}

// This follows each tile's product at once, while the tile is still in the thread's cache.
void AddBiasAndRelu(const Gemm& g, const Tile& tile) {
  const auto rows = [=, floor = g.relu ? 0 : -INFINITY](Index top, Index bottom) {
    for (Index row = top; row < bottom; ++row) {
      kernels::BiasRelu::OnRow(kernels::CpuCells{0, tile.right - tile.left},
                               g.c + row * g.n + tile.left,
                               g.bias != nullptr ? g.bias + tile.left : nullptr, floor);
    }
  };
  kernels::Vectorised([=](auto /*width*/) { rows(tile.top, tile.bottom); });
}

// The cost for SharesFor. Eight multiply-adds count as one simple operation.
Index Cost(const Gemm& g) { return g.m * g.n * g.k / 8 + g.m * g.k + g.k * g.n + g.m * g.n; }

void MultiplyOne(const Gemm& g, Index shares) {
  kernels::RunShares(shares, [&](Index share) {
    const Tile tile = TileOf(g, share, shares);
    if (tile.top == tile.bottom || tile.left == tile.right) return;
    g.k == 1 ? OuterProduct(g, tile) : WithOneDnn(g, tile);
    if (g.bias != nullptr || g.relu) AddBiasAndRelu(g, tile);
  });
}

void Sgemm(float* c, const float* a, const float* b, const float* bias, Index m, Index n, Index k,
           Index batches, bool a_transposed, bool b_transposed, bool add, bool relu) {
  const auto batch = [&](Index i) {
    return Gemm{
        m,   n,    k,   {a + i * m * k, a_transposed}, {b + i * k * n, b_transposed}, c + i * m * n,
        add, bias, relu};
  };
  const Index cost = Cost(batch(0));
  if (const Index shares = kernels::SharesFor(cost, 1); shares > batches) {
    for (Index i = 0; i < batches; ++i) MultiplyOne(batch(i), shares);
    return;
  }
  kernels::SplitAmongThreads(batches, cost, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) MultiplyOne(batch(i), 1);
  });
}

void LinearBackward(float* dweight, float* dx, const float* dz, const float* x, const float* weight,
                    Index rows, Index inputs, Index outputs, bool add_to_dweight, bool add_to_dx) {
  const std::array both = {Gemm{outputs, inputs, rows, {dz, true}, {x}, dweight, add_to_dweight},
                           Gemm{rows, inputs, outputs, {dz}, {weight}, dx, add_to_dx}};
  const Index shares = kernels::SharesFor(2 * Cost(both[0]), 2);
  if (shares > 2) {
    for (const Gemm& gemm : both) MultiplyOne(gemm, kernels::SharesFor(Cost(gemm), 1));
    return;
  }
  kernels::RunShares(shares, [&](Index share) {
    for (Index i = share; i < 2; i += shares) MultiplyOne(both[i], 1);
  });
}

}  // namespace

void MultiplyBothOnCpu(const Stream& stream, const Gemm& dweight, const Gemm& dx) {
  cpu::Launch(stream, "LinearBackward", LinearBackward, dweight.c, dx.c, dx.a.data, dweight.b.data,
              dx.b.data, dx.m, dx.n, dx.k, dweight.add, dx.add);
}

void MultiplyOnCpu(const Stream& stream, const Gemm& gemm) {
  cpu::Launch(stream, "Gemm", Sgemm, gemm.c, gemm.a.data, gemm.b.data, gemm.bias, gemm.m, gemm.n,
              gemm.k, gemm.batches, gemm.a.transposed, gemm.b.transposed, gemm.add, gemm.relu);
}

}  // namespace stepgraph

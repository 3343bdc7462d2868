// Shares out matrix products among the CPU's threads.

#include "stepgraph/internal/ops/gemm.h"

#include <array>

#include "product.h"
#include "stepgraph/internal/ops/cpu_threads.h"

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
  // At a small batch, a weight's gradient is larger than what it is made from. Cut by rows, each
  // part is already in the cache of the thread that the optimizer gives it to.
  const bool by_rows = g.k == 1 || (g.a.transposed && g.k <= g.m);
  for (Index other = 1; other < shares && !by_rows; ++other) {
    if (shares % other == 0 && other <= g.m && reads(other) < reads(down)) down = other;
  }
  const Index across = shares / down;
  const auto edge = [&](Index i) { return i == across ? g.n : g.n * i / across / 16 * 16; };
  return {g.m * (share / across) / down, g.m * (share / across + 1) / down, edge(share % across),
          edge(share % across + 1)};
}

kernels::Product ProductOf(const Gemm& g, const Tile& tile) {
  kernels::Product::Operand a{g.a.data, g.a.transposed ? g.m : g.k, g.a.transposed};
  kernels::Product::Operand b{g.b.data, g.b.transposed ? g.k : g.n, g.b.transposed};
  a.data = a.At(tile.top, 0);
  b.data = b.At(0, tile.left);
  return {tile.bottom - tile.top,
          tile.right - tile.left,
          g.k,
          a,
          b,
          g.c + tile.top * g.n + tile.left,
          g.n,
          g.add,
          g.bias != nullptr ? g.bias + tile.left : nullptr,
          g.relu};
}

// The cost for SharesFor. Eight multiply-adds count as one simple operation.
Index Cost(const Gemm& g) { return g.m * g.n * g.k / 8 + g.m * g.k + g.k * g.n + g.m * g.n; }

void MultiplyOne(const Gemm& g, Index shares) {
  kernels::RunShares(shares, [&](Index share) {
    const Tile tile = TileOf(g, share, shares);
    if (tile.top < tile.bottom && tile.left < tile.right) ProductOf(g, tile).Run();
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

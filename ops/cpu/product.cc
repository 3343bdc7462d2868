// oneDNN is near the processor's peak on most products, but slower on narrow ones, and it adds no
// bias. In our own loop a tile of c stays in registers, a is read where it lies, and only a panel
// of b is ever copied.

#include "product.h"

#include <dnnl.h>

#include <algorithm>
#include <stdexcept>

#include "kernels/linear.h"
#include "stepgraph/internal/ops/cpu_threads.h"
#include "vectors.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): a template's argument would lose the vector's attribute.
namespace stepgraph::kernels {
namespace {

constexpr Index kBandRows =
    510;  // So many rows of a stay in the second-level cache, for all panels.
constexpr Index kTileRows = 6;

// Some of b's rows and columns, in whole vectors, and what to do with their product.
struct Panel {
  const float* b;
  Index b_step, depth, columns;
  const float* bias;  // As wide as the vectors; null unless this is the first panel of its columns.
  bool add;
  // 0 for a ReLU. Unless it is read anew after each tile's loop, it takes the two registers that
  // AVX2 cannot spare there.
  volatile float floor;
};

template <int kWidth, int kRows, int kVectors>
void MultiplyTile(const Panel& panel, const float* a, Index row_step, Index depth_step, float* c,
                  Index c_step) {
  using Floats = Vector<float, kWidth>;
  Floats sums[kRows][kVectors];
  const auto each = [](auto f) {
    Unrolled<kRows>([&](auto i) { Unrolled<kVectors>([&](auto j) { f(i, j); }); });
  };
  each([&](auto i, auto j) {
    sums[i][j] = panel.bias != nullptr ? LoadVector<kWidth>(panel.bias + j * kWidth) : Floats{};
  });
  const float* b = panel.b;
  for (Index l = 0; l < panel.depth; ++l, a += depth_step, b += panel.b_step) {
    Floats row[kVectors];
    Unrolled<kVectors>([&](auto j) { row[j] = LoadVector<kWidth>(b + j * kWidth); });
    each([&](auto i, auto j) { sums[i][j] += a[i * row_step] * row[j]; });
  }
  const float floor = panel.floor;
  const bool add = panel.add;
  if (panel.columns == kVectors * kWidth) {
    if (add)
      each([&](auto i, auto j) { sums[i][j] += LoadVector<kWidth>(c + i * c_step + j * kWidth); });
    each([&](auto i, auto j) {
      StoreVector(c + i * c_step + j * kWidth, floor > sums[i][j] ? floor - Floats{} : sums[i][j]);
    });
    return;
  }
  alignas(Floats) float tile[kRows][kVectors * kWidth];
  each([&](auto i, auto j) { StoreVector(&tile[i][j * kWidth], sums[i][j]); });
  for (int i = 0; i < kRows; ++i, c += c_step) {
    Simd(panel.columns, [&](Index j) { c[j] = Greater(tile[i][j] + (add ? c[j] : 0), floor); });
  }
}

template <int kWidth, int kVectors>
void MultiplyPanel(const Panel& panel, const Product::Operand& a, Index rows, float* c,
                   Index c_step) {
  if constexpr (kVectors > 1) {
    if (panel.columns <= (kVectors - 1) * kWidth) {
      return MultiplyPanel<kWidth, kVectors - 1>(panel, a, rows, c, c_step);
    }
  }
  Index row = 0;
  const auto tile = [&]<int kRows>(std::integral_constant<int, kRows> /*rows*/) {
    MultiplyTile<kWidth, kRows, kVectors>(panel, a.At(row, 0), a.transposed ? 1 : a.step,
                                          a.transposed ? a.step : 1, c + row * c_step, c_step);
    return kRows;
  };
  // Eight rows are better taken as four and four than as six, one and one.
  while (rows - row >= kTileRows && rows - row != 8)
    row += tile(std::integral_constant<int, kTileRows>());
  while (rows - row >= 4) row += tile(std::integral_constant<int, 4>());
  while (row < rows) row += tile(std::integral_constant<int, 1>());
}

template <int kWidth>
void MultiplyInPanels(const Product& p) {
  constexpr int kVectors = kWidth == 16 ? 4 : 2;  // With six rows, most of the registers.
  constexpr Index kColumns = kVectors * kWidth;
  constexpr Index kPanelFloats = kWidth == 16 ? 8192 : 4096;  // To stay in the first-level cache.
  const Index most_depth = DivideUp(p.k, DivideUp(p.k, kPanelFloats / kColumns));
  alignas(64) float copied[kPanelFloats];
  alignas(64) float bias[kColumns] = {};
  for (Index top = 0; top < p.m; top += kBandRows) {
    const Index rows = std::min(kBandRows, p.m - top);
    for (Index first = 0; first < p.k; first += most_depth) {
      for (Index left = 0; left < p.n; left += kColumns) {
        const Index depth = std::min(most_depth, p.k - first);
        const Index columns = std::min(kColumns, p.n - left);
        Panel panel{p.b.At(first, left),
                    p.b.step,
                    depth,
                    columns,
                    nullptr,
                    p.add || first > 0,
                    p.relu && first + depth == p.k ? 0 : -INFINITY};
        if (p.bias != nullptr && first == 0) {
          Simd(columns, [&](Index j) { bias[j] = p.bias[left + j]; });
          panel.bias = bias;
        }
        // Far-apart rows would evict each other before the next tile reads them again.
        const bool evicts = rows > 2 * kTileRows && p.b.step > kColumns;
        if (p.b.transposed || columns % kWidth != 0 || evicts) {
          const Index step = DivideUp(columns, kWidth) * kWidth;
          for (Index l = 0; l < depth && step > columns; ++l) {
            StoreVector(copied + (l + 1) * step - kWidth, Vector<float, kWidth>{});
          }
          if (p.b.transposed)
            TransposeBlock<kWidth>(copied, step, panel.b, p.b.step, columns, depth);
          for (Index l = 0; l < depth && !p.b.transposed; ++l) {
            Simd(columns, [&](Index j) { copied[l * step + j] = panel.b[l * p.b.step + j]; });
          }
          panel.b = copied;
          panel.b_step = step;
        }
        MultiplyPanel<kWidth, kVectors>(panel, {p.a.At(top, first), p.a.step, p.a.transposed}, rows,
                                        p.c + top * p.c_step + left, p.c_step);
      }
    }
  }
}

// For k = 1, as in a weight's gradient at batch 1. It only writes c, once and in order.
void OuterProduct(const Product& p) {
  Vectorised([p](auto /*width*/) {
    for (Index row = 0; row < p.m; ++row) {
      const float a = *p.a.At(row, 0);
      float* c = p.c + row * p.c_step;
      if (p.add) {
        Simd(p.n, [&](Index j) { c[j] += a * p.b.data[j]; });
      } else {
        Simd(p.n, [&](Index j) { c[j] = a * p.b.data[j]; });
      }
    }
  });
}

void WithOneDnn(const Product& p) {
  const dnnl_status_t status =
      dnnl_sgemm(p.a.transposed ? 'T' : 'N', p.b.transposed ? 'T' : 'N', p.m, p.n, p.k, 1, p.a.data,
                 p.a.step, p.b.data, p.b.step, p.add ? 1 : 0, p.c, p.c_step);
  if (status != dnnl_success) throw std::runtime_error("oneDNN could not multiply the matrices");
}

void AddBiasAndRelu(const Product& p) {
  if (p.bias == nullptr && !p.relu) return;
  Vectorised([p](auto /*width*/) {
    for (Index row = 0; row < p.m; ++row) {
      BiasRelu::OnRow(CpuCells{0, p.n}, p.c + row * p.c_step, p.bias, p.relu ? 0 : -INFINITY);
    }
  });
}

// As measured on a Zen 3, which has AVX2, and on a Zen 5.
bool OwnLoopIsFaster(const Product& p) {
  if (BestCpuCode() == CpuCode::kReference || p.m == 1 || p.k == 1) return false;
  if (p.b.transposed) return p.m >= 8;
  if (p.n <= 64 && p.m * p.n * p.k <= 1 << 21) return true;
  return BestCpuCode() == CpuCode::kAvx2 && p.m >= 64 && p.k >= 64;
}

}  // namespace

void Product::Run() const {
  if (!OwnLoopIsFaster(*this)) {
    const bool outer = k == 1 && !b.transposed && BestCpuCode() != CpuCode::kReference;
    outer ? OuterProduct(*this) : WithOneDnn(*this);
    return AddBiasAndRelu(*this);
  }
  Vectorised([p = *this](auto width) {
    if constexpr (width == 16) {
      if (p.n <= 8) return MultiplyInPanels<8>(p);
    }
    MultiplyInPanels<width>(p);
  });
}

}  // namespace stepgraph::kernels
// NOLINTEND(modernize-avoid-c-arrays)

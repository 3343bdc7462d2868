// A tile of 2 by 2 outputs is Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A, for a filter g and 4 by 4 inputs d. Summed
// over the channels, each of the 16 points of that is a matrix product. It takes 16 multiplications
// where the direct method takes 36, and as the transforms only add and halve, it is about as
// precise.

#include <algorithm>
#include <array>

#include "convolution.h"
#include "product.h"
#include "scratch.h"
#include "stepgraph/internal/ops/cpu_threads.h"
#include "vectors.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): a template's argument would lose the vector's attribute.
namespace stepgraph::kernels {
namespace {

template <int kRows, int kColumns>
struct Factors {
  static constexpr int kOut = kRows;
  static constexpr int kIn = kColumns;

  constexpr Factors<kColumns, kRows> Transposed() const {
    Factors<kColumns, kRows> turned{};
    for (int i = 0; i < kRows * kColumns; ++i)
      turned.at[i / kRows][i % kRows] = at[i % kRows][i / kRows];
    return turned;
  }

  float at[kRows][kColumns];
};

constexpr Factors<4, 4> kOfInputs{
    {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}}};  // Bᵀ
constexpr Factors<4, 3> kOfFilters{{{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}}};  // G
constexpr Factors<2, 4> kToOutputs{{{1, 1, 1, 0}, {0, 1, -1, -1}}};  // Aᵀ
constexpr auto kOfOutputs = kToOutputs.Transposed();
constexpr auto kToFilters = kOfFilters.Transposed();
constexpr Index kPoints = 16;

// Calls store(i, value) for the elements of T·S·Tᵀ, where load(i) gives those of the square S.
template <const auto& kFactors>
void Transform(auto load, auto store) {
  constexpr int kIn = kFactors.kIn;
  constexpr int kOut = kFactors.kOut;
  using Floats = decltype(load(0));
  const auto dot = [](auto row, auto element) {
    Floats sum = -Floats{};  // Adding to -0 changes nothing, so the compiler leaves it out.
    Unrolled<kIn>([&](auto i) {
      constexpr float kFactor = kFactors.at[decltype(row)::value][decltype(i)::value];
      if constexpr (kFactor != 0) sum += kFactor * element(i);
    });
    return sum;
  };
  Unrolled<kOut>([&](auto row) {
    Floats half[kIn];
    Unrolled<kIn>([&](auto j) { half[j] = dot(row, [&](int i) { return load(i * kIn + j); }); });
    Unrolled<kOut>([&](auto column) {
      store(row * kOut + column, dot(column, [&](int j) { return half[j]; }));
    });
  });
}

// A matrix for each point. They are a cache line further apart than need be, or the 16 elements of
// a transform would often evict each other.
struct Points {
  Points(Scratch& scratch, Index rows, Index columns)
      : columns(columns), step(rows * columns + kLine), data(scratch.Floats(kPoints * step)) {}

  float* At(Index point, Index row = 0) const { return data + point * step + row * columns; }
  Product::Operand Of(Index point, bool transposed = false) const {
    return {At(point), columns, transposed};
  }

  Index columns, step;
  float* data;
};

// The tiles of a batch, in blocks.
struct Tiling {
  Tiling(const SlidingWindow& w, Index outputs)
      : down(DivideUp(w.out_height, 2)),
        across(DivideUp(w.out_width, 2)),
        count(w.images * down * across),
        // With few channels a block stays in the cache. With many it is worth reading the filters
        // for.
        block(
            DivideUp(count, DivideUp(count, std::max<Index>(96, std::min(w.channels, outputs))))) {}

  void ForBlocks(auto f) const {
    for (Index first = 0; first < count; first += block) f(first, std::min(block, count - first));
  }

  Divisor down, across;
  Index count, block;
};

// The images on one side of the convolution.
template <typename Float>
struct TiledImages {
  // Where each pixel of a tile has its channels, or `outside` if it is not in the image.
  template <int kSide>
  std::array<Float*, kSide * kSide> Pixels(const Tiling& tiling, Index tile, Float* outside) const {
    const SlidingWindow::Pixel at = SlidingWindow::Find(tile, tiling.down, tiling.across);
    const Index top = 2 * at.y - padding;
    const Index left = 2 * at.x - padding;
    const Index corner = ((at.image * height + top) * width + left) * channels;
    std::array<Float*, kSide * kSide> pixels;
    Unrolled<kSide * kSide>([&](int i) {
      const Index y = top + i / kSide;
      const Index x = left + i % kSide;
      const bool inside = y >= 0 && y < height && x >= 0 && x < width;
      pixels[i] = inside ? data + corner + (i / kSide * width + i % kSide) * channels : outside;
    });
    return pixels;
  }

  Float* data;
  Index height, width, channels, padding;
};

constexpr Index kMostChannels = 512;  // Each thread keeps all the transformed filters.
alignas(64) constexpr std::array<float, kMostChannels> kZeros{};

template <const auto& kFactors>
void ToPoints(Points points, TiledImages<const float> images, Tiling tiling, Index first,
              Index count) {
  Vectorised([=](auto width) {
    for (Index tile = 0; tile < count; ++tile) {
      const auto pixels = images.Pixels<kFactors.kIn>(tiling, first + tile, kZeros.data());
      for (Index c = 0; c < images.channels; c += width) {
        Transform<kFactors>([&](int i) { return LoadVector<width>(pixels[i] + c); },
                            [&](int i, auto value) { StoreVector(points.At(i, tile) + c, value); });
      }
    }
  });
}

void FromPoints(TiledImages<float> images, Points points, const float* bias, bool relu,
                Tiling tiling, Index first, Index count) {
  Vectorised([=, floor = relu ? 0 : -INFINITY](auto width) {
    std::array<float, kMostChannels> unwanted;
    for (Index tile = 0; tile < count; ++tile) {
      const auto pixels = images.Pixels<2>(tiling, first + tile, unwanted.data());
      for (Index c = 0; c < images.channels; c += width) {
        Transform<kToOutputs>([&](int i) { return LoadVector<width>(points.At(i, tile) + c); },
                              [&](int i, auto value) {
                                value += LoadVector<width>(bias + c);
                                StoreVector(pixels[i] + c,
                                            floor > value ? floor - decltype(value){} : value);
                              });
      }
    }
  });
}

// The memory of one thread, which keeps it between steps.
struct WinogradScratch {
  static WinogradScratch& Get() {
    thread_local WinogradScratch scratch;
    return scratch;
  }

  Scratch weights, filters, inputs, outputs;
};

// Transposes each of `count` matrices of [rows, columns].
void TransposeEach(float* to, const float* from, Index count, Index rows, Index columns) {
  Vectorised([=](auto width) {
    for (Index first = 0; first < count * rows * columns; first += rows * columns) {
      TransposeBlock<width>(to + first, rows, from + first, columns, rows, columns);
    }
  });
}

// `weights` is [channels, 9, outputs]. If `turned`, each filter's nine places are taken backwards.
void ConvolveTiles(float* y, const float* x, const float* weights, bool turned, const float* bias,
                   bool relu, Index outputs, const SlidingWindow& w) {
  const Tiling tiling(w, outputs);
  WinogradScratch& scratch = WinogradScratch::Get();
  const Points of_filters(scratch.filters, w.channels, outputs);
  const Points of_x(scratch.inputs, tiling.block, w.channels);
  const Points of_y(scratch.outputs, tiling.block, outputs);
  Vectorised([=, step = turned ? -outputs : outputs](auto width) {
    for (Index input = 0; input < w.channels; ++input) {
      const float* filter = weights + (9 * input + (turned ? 8 : 0)) * outputs;
      for (Index c = 0; c < outputs; c += width) {
        Transform<kOfFilters>(
            [&](int i) { return LoadVector<width>(filter + i * step + c); },
            [&](int i, auto value) { StoreVector(of_filters.At(i, input) + c, value); });
      }
    }
  });
  tiling.ForBlocks([&](Index first, Index count) {
    ToPoints<kOfInputs>(of_x, {x, w.height, w.width, w.channels, w.padding}, tiling, first, count);
    for (Index i = 0; i < kPoints; ++i) {
      Product{count, outputs, w.channels, of_x.Of(i), of_filters.Of(i), of_y.At(i), outputs}.Run();
    }
    FromPoints({y, w.out_height, w.out_width, outputs, 0}, of_y,
               bias != nullptr ? bias : kZeros.data(), relu, tiling, first, count);
  });
}

}  // namespace

bool WinogradConvolution::Suits() const {
  const auto fits = [](Index channels) {
    return channels % kLine == 0 && channels <= kMostChannels;
  };
  // Fewer outputs would not pay for the filters' transform.
  return w.rows == 3 && w.columns == 3 && w.stride == 1 && fits(w.channels) && fits(outputs) &&
         w.outputs() >= 256;
}

void WinogradConvolution::Forward(float* y, const float* x, const float* weight, const float* bias,
                                  bool relu) const {
  float* weights = WinogradScratch::Get().weights.Floats(9 * w.channels * outputs);
  TransposeEach(weights, weight, 1, outputs, 9 * w.channels);
  ConvolveTiles(y, x, weights, /*turned=*/false, bias, relu, outputs, w);
}

// It is the convolution of dy with the filters turned by half a circle.
void WinogradConvolution::InputGradient(float* dx, const float* dy, const float* weight) const {
  const SlidingWindow back{w.images, w.out_height,  w.out_width, outputs, 3, 3,
                           1,        2 - w.padding, w.height,    w.width};
  float* weights = WinogradScratch::Get().weights.Floats(9 * w.channels * outputs);
  TransposeEach(weights, weight, outputs, w.channels, 9);
  ConvolveTiles(dx, dy, weights, /*turned=*/true, nullptr, /*relu=*/false, w.channels, back);
}

// The gradient of each point's product, which then goes back through the filters' transform.
void WinogradConvolution::WeightGradient(float* dweight, const float* dy, const float* x) const {
  const Tiling tiling(w, outputs);
  WinogradScratch& scratch = WinogradScratch::Get();
  const Points sums(scratch.filters, w.channels, outputs);
  const Points of_x(scratch.inputs, tiling.block, w.channels);
  const Points of_dy(scratch.outputs, tiling.block, outputs);
  tiling.ForBlocks([&](Index first, Index count) {
    ToPoints<kOfInputs>(of_x, {x, w.height, w.width, w.channels, w.padding}, tiling, first, count);
    ToPoints<kOfOutputs>(of_dy, {dy, w.out_height, w.out_width, outputs, 0}, tiling, first, count);
    for (Index i = 0; i < kPoints; ++i) {
      Product{w.channels,  outputs,    count,   of_x.Of(i, true),
              of_dy.Of(i), sums.At(i), outputs, first > 0}
          .Run();
    }
  });
  float* weights = scratch.weights.Floats(9 * w.channels * outputs);
  Vectorised([=, inputs = w.channels](auto width) {
    for (Index input = 0; input < inputs; ++input) {
      float* filter = weights + 9 * input * sums.columns;
      for (Index c = 0; c < sums.columns; c += width) {
        Transform<kToFilters>(
            [&](int i) { return LoadVector<width>(sums.At(i, input) + c); },
            [&](int i, auto value) { StoreVector(filter + i * sums.columns + c, value); });
      }
    }
  });
  TransposeEach(dweight, weights, 1, 9 * w.channels, outputs);
}

}  // namespace stepgraph::kernels
// NOLINTEND(modernize-avoid-c-arrays)

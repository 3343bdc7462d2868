// Summed over the channels, each of the 16 points of a transformed tile is a matrix product.

#include <algorithm>
#include <array>

#include "convolution.h"
#include "product.h"
#include "scratch.h"
#include "stepgraph/internal/ops/cpu_threads.h"
#include "winograd.h"

namespace stepgraph::kernels {
namespace {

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
        block(DivideUp(count, DivideUp(count, MostInBlock(w.channels, outputs)))) {}

  // With few channels a block stays in the cache. With many, it pays for reading all the filters.
  static Index MostInBlock(Index inputs, Index outputs) {
    return std::max<Index>(96, std::min(inputs, outputs));
  }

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

template <Factors kFactors>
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
  SlidingWindow back = w;
  std::swap(back.height, back.out_height);
  std::swap(back.width, back.out_width);
  back.channels = outputs;
  back.padding = 2 - w.padding;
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
    const bool add = first > 0;
    for (Index i = 0; i < kPoints; ++i) {
      const Product::Operand x_turned = of_x.Of(i, /*transposed=*/true);
      Product{w.channels, outputs, count, x_turned, of_dy.Of(i), sums.At(i), outputs, add}.Run();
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

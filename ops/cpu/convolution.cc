#include "convolution.h"

#include "scratch.h"
#include "stepgraph/internal/ops/cpu_threads.h"

namespace stepgraph::kernels {
namespace {

// Divides the images of a batch among the shares of the thread pool.
struct Split {
  Split(Index outputs, const SlidingWindow& all)
      : all(all),
        x_each(all.height * all.width * all.channels),
        y_each(all.out_height * all.out_width * outputs),
        shares(SharesFor(all.images, y_each * (1 + all.channels * all.rows * all.columns / 8))) {}

  // Calls f(share, its window, its offset in x, its offset in y).
  void Run(auto f) const {
    RunShares(shares, [&](Index share) {
      const Index first = all.images * share / shares;
      SlidingWindow part = all;
      part.images = all.images * (share + 1) / shares - first;
      f(share, part, first * x_each, first * y_each);
    });
  }

  SlidingWindow all;
  Index x_each, y_each, shares;
};

void WithBestMethod(Index outputs, const SlidingWindow& w, auto f) {
  const WinogradConvolution winograd{outputs, w};
  if (winograd.Suits() && BestCpuCode() != CpuCode::kReference) return f(winograd);
  f(DirectConvolution{outputs, w});
}

}  // namespace

void Convolve(float* y, const float* x, const float* weight, const float* bias, bool relu,
              Index outputs, SlidingWindow window) {
  Split(outputs, window).Run([&](Index /*share*/, const auto& part, Index in_x, Index in_y) {
    WithBestMethod(outputs, part,
                   [&](auto method) { method.Forward(y + in_y, x + in_x, weight, bias, relu); });
  });
}

void ConvolveInputGradient(float* dx, const float* dy, const float* weight, Index outputs,
                           SlidingWindow window) {
  Split(outputs, window).Run([&](Index /*share*/, const auto& part, Index in_x, Index in_y) {
    WithBestMethod(outputs, part,
                   [&](auto method) { method.InputGradient(dx + in_x, dy + in_y, weight); });
  });
}

void ConvolveWeightGradient(float* dweight, const float* dy, const float* x, Index outputs,
                            SlidingWindow window) {
  const Split split(outputs, window);
  const Index size = outputs * window.channels * window.rows * window.columns;
  thread_local Scratch scratch;  // Each share's own gradient, to be summed below.
  float* parts = scratch.Floats(split.shares * size);
  split.Run([&](Index share, const auto& part, Index in_x, Index in_y) {
    WithBestMethod(outputs, part, [&](auto method) {
      method.WeightGradient(parts + share * size, dy + in_y, x + in_x);
    });
  });
  CpuThreads::SumColumns(
      {split.shares, size, 1}, [](Index, Index, Index, float value) { return value; },
      [=](Index /*part*/, Index i, float sum) { dweight[i] = sum; }, parts);
}

}  // namespace stepgraph::kernels

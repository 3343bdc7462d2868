#pragma once

#include "sliding_window.h"

namespace stepgraph::kernels {

// Lays out each window as a row, in the image's own order: row, column, channel. So each line of a
// window is a plain copy.
struct Im2Col {
  STEPGRAPH_KERNEL static void Run(auto threads, float* patches, const float* x, SlidingWindow w) {
    const Index line = w.columns * w.channels;
    threads.ForEachCell(w.outputs(), line, [=](Index output, auto cells) {
      const SlidingWindow::Pixel corner = w.Corner(output);
      for (Index row = 0; row < w.rows; ++row) {
        const Index y = corner.y + row;
        const Index start = ((corner.image * w.height + y) * w.width + corner.x) * w.channels;
        // The elements of the line that lie in the image.
        const Index begin = -corner.x * w.channels;
        const Index end = y >= 0 && y < w.height ? (w.width - corner.x) * w.channels : begin;
        float* to = patches + (output * w.rows + row) * line;
        if (begin <= 0 && end >= line) {
          cells.Map([](Index, float& out, float in) { out = in; }, to, x + start);
        } else {
          cells.Map([=](Index i, float& out) { out = i >= begin && i < end ? x[start + i] : 0; },
                    to);
        }
      }
    });
  }
};

inline Width WidthOverWindows(const SlidingWindow& w) {
  return Width::OfCells(w.Tiles() ? w.outputs() : w.inputs(), w.channels);
}

// Writes to each input pixel the sum of term(lanes, output pixel, place) over its windows.
STEPGRAPH_KERNEL void SumOverWindows(auto threads, float* dx, SlidingWindow w, auto term) {
  if (w.Tiles()) {
    return threads.ForEachCell(w.outputs(), w.channels, [=](Index output, auto cells) {
      w.ForPixelsAt(w.Corner(output), [&](Index input, Index place) {
        cells.InPacks(
            [&](auto lanes) { lanes.Store(dx + input * w.channels, term(lanes, output, place)); });
      });
    });
  }
  threads.ForEachCell(w.inputs(), w.channels, [=](Index input, auto cells) {
    const SlidingWindow::Cover cover = w.CoverOf(input);
    cells.InWidePacks([&](auto lanes) {
      auto sum = lanes.Repeat(0.F);
      w.ForWindowsOf(cover, [&](Index output, Index place) {
        const auto values = term(lanes, output, place);
        lanes.Each([&](int i) { sum[i] += values[i]; });
      });
      lanes.Store(dx + input * w.channels, sum);
    });
  });
}

struct Im2ColBackward {
  STEPGRAPH_KERNEL static void Run(auto threads, float* dx, const float* patches, SlidingWindow w) {
    SumOverWindows(threads, dx, w, [=](auto lanes, Index output, Index place) {
      return lanes.Load(patches + (output * w.rows * w.columns + place) * w.channels);
    });
  }
};

// `winners` records where in each window the maximum was, for the backward pass. A NaN wins.
struct MaxPool {
  STEPGRAPH_KERNEL static void Run(auto threads, float* y, std::int32_t* winners, const float* x,
                                   SlidingWindow w) {
    threads.ForEachCell(w.outputs(), w.channels, [=](Index output, auto cells) {
      const SlidingWindow::Pixel corner = w.Corner(output);
      const Index first = Greater<Index>(-corner.y, 0) * w.columns + Greater<Index>(-corner.x, 0);
      cells.InWidePacks([&](auto lanes) {
        auto best = lanes.Repeat(-INFINITY);
        auto winner = lanes.Repeat(static_cast<std::int32_t>(first));
        w.ForPixelsAt(corner, [&](Index input, Index place) {
          const auto rival = lanes.Load(x + input * w.channels);
          lanes.Each([&](int i) {
            // NOLINTNEXTLINE(misc-redundant-expression): only a NaN differs from itself.
            const bool wins = (rival[i] > best[i]) | (rival[i] != rival[i]);
            winner[i] = wins ? static_cast<std::int32_t>(place) : winner[i];
            best[i] = wins ? rival[i] : best[i];
          });
        });
        lanes.Store(y + output * w.channels, best);
        lanes.Store(winners + output * w.channels, winner);
      });
    });
  }
};

struct MaxPoolBackward {
  STEPGRAPH_KERNEL static void Run(auto threads, float* dx, const float* dy,
                                   const std::int32_t* winners, SlidingWindow w) {
    SumOverWindows(threads, dx, w, [=](auto lanes, Index output, Index place) {
      auto gradient = lanes.Load(dy + output * w.channels);
      const auto winner = lanes.Load(winners + output * w.channels);
      lanes.Each([&](int i) {
        gradient[i] = winner[i] == static_cast<std::int32_t>(place) ? gradient[i] : 0;
      });
      return gradient;
    });
  }
};

struct AvgPool {
  STEPGRAPH_KERNEL static void Run(auto threads, float* y, const float* x, SlidingWindow w) {
    const float share = 1 / static_cast<float>(w.rows * w.columns);
    threads.ForEachCell(w.outputs(), w.channels, [=](Index output, auto cells) {
      const SlidingWindow::Pixel corner = w.Corner(output);
      cells.InWidePacks([&](auto lanes) {
        auto mean = lanes.Repeat(0.F);
        w.ForPixelsAt(corner, [&](Index input, Index /*place*/) {
          const auto values = lanes.Load(x + input * w.channels);
          lanes.Each([&](int i) { mean[i] += values[i] * share; });
        });
        lanes.Store(y + output * w.channels, mean);
      });
    });
  }
};

struct AvgPoolBackward {
  STEPGRAPH_KERNEL static void Run(auto threads, float* dx, const float* dy, SlidingWindow w) {
    const float share = 1 / static_cast<float>(w.rows * w.columns);
    SumOverWindows(threads, dx, w, [=](auto lanes, Index output, Index /*place*/) {
      auto gradient = lanes.Load(dy + output * w.channels);
      lanes.Each([&](int i) { gradient[i] *= share; });
      return gradient;
    });
  }
};

}  // namespace stepgraph::kernels

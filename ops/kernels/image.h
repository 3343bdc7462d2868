#pragma once

#include "stepgraph/internal/ops/kernel.h"

namespace stepgraph::kernels {

// A window that slides over [images, height, width, channels].
struct SlidingWindow {
  struct Pixel {
    Index image, y, x;
  };

  STEPGRAPH_KERNEL Index outputs() const { return images * out_height * out_width; }
  STEPGRAPH_KERNEL Pixel Input(Index i) const {
    return {i / width / height, i / width % height, i % width};
  }
  STEPGRAPH_KERNEL Pixel Output(Index i) const {
    return {i / out_width / out_height, i / out_width % out_height, i % out_width};
  }

  // Whether each input pixel lies in exactly one window.
  STEPGRAPH_KERNEL bool Tiles() const {
    return padding == 0 && rows == stride && columns == stride && out_height * stride == height &&
           out_width * stride == width;
  }

  // Calls f(output pixel, place in the window) for each window that holds the input pixel.
  STEPGRAPH_KERNEL void ForWindowsOver(Index input, auto f) const {
    const Pixel at = Input(input);
    for (Index dy = (at.y + padding) % stride; dy < rows && dy <= at.y + padding; dy += stride) {
      const Index y = (at.y + padding - dy) / stride;
      for (Index dx = (at.x + padding) % stride; dx < columns && dx <= at.x + padding;
           dx += stride) {
        const Index x = (at.x + padding - dx) / stride;
        if (y < out_height && x < out_width) {
          f((at.image * out_height + y) * out_width + x, dy * columns + dx);
        }
      }
    }
  }

  Index images, height, width, channels;
  Index rows, columns, stride, padding;
  Index out_height, out_width;
};

// Lays out each window as a row in the order of PyTorch's weights: channel, row, column.
struct Im2Col {
  STEPGRAPH_KERNEL static void Run(auto threads, float* patches, const float* x, SlidingWindow w) {
    const Index area = w.rows * w.columns;
    threads.ForEachCell(w.outputs(), w.channels * area, [=](Index row, auto cells) {
      const SlidingWindow::Pixel at = w.Output(row);
      cells.For([=](Index i) {
        const Index from_y = at.y * w.stride - w.padding + i % area / w.columns;
        const Index from_x = at.x * w.stride - w.padding + i % w.columns;
        const bool inside = from_y >= 0 && from_y < w.height && from_x >= 0 && from_x < w.width;
        patches[row * w.channels * area + i] =
            inside ? x[((at.image * w.height + from_y) * w.width + from_x) * w.channels + i / area]
                   : 0;
      });
    });
  }
};

struct Im2ColBackward {
  STEPGRAPH_KERNEL static void Run(auto threads, float* dx, const float* patches, SlidingWindow w) {
    const Index area = w.rows * w.columns;
    threads.ForEachCell(w.images * w.height * w.width, w.channels, [=](Index pixel, auto cells) {
      cells.For([=](Index channel) {
        float sum = 0;
        w.ForWindowsOver(pixel, [&](Index output, Index place) {
          sum += patches[(output * w.channels + channel) * area + place];
        });
        dx[pixel * w.channels + channel] = sum;
      });
    });
  }
};

// `winners` records where in each window the maximum was, for the backward pass. A NaN wins.
struct MaxPool {
  STEPGRAPH_KERNEL static void Run(auto threads, float* y, std::int32_t* winners, const float* x,
                                   SlidingWindow w) {
    threads.ForEachCell(w.outputs(), w.channels, [=](Index pixel, auto cells) {
      const SlidingWindow::Pixel at = w.Output(pixel);
      const float* corner =
          x + ((at.image * w.height + at.y * w.stride) * w.width + at.x * w.stride) * w.channels;
      float* best = y + pixel * w.channels;
      std::int32_t* winner = winners + pixel * w.channels;
      cells.For([=](Index i) {
        best[i] = corner[i];
        winner[i] = 0;
      });
      for (Index dy = 0; dy < w.rows; ++dy) {
        for (Index dx = dy == 0 ? 1 : 0; dx < w.columns; ++dx) {
          const float* rival = corner + (dy * w.width + dx) * w.channels;
          const auto place = static_cast<std::int32_t>(dy * w.columns + dx);
          cells.For([=](Index i) {
            const float held = best[i];
            const float value = rival[i];
            const std::int32_t holder = winner[i];
            const bool wins =
                (value > held) | (value != value);  // NOLINT(misc-redundant-expression): NaN.
            best[i] = wins ? value : held;
            winner[i] = wins ? place : holder;
          });
        }
      }
    });
  }
};

struct MaxPoolBackward {
  STEPGRAPH_KERNEL static void Run(auto threads, float* dx, const float* dy,
                                   const std::int32_t* winners, SlidingWindow w) {
    if (w.Tiles()) return RunTiled(threads, dx, dy, winners, w);
    threads.ForEachCell(w.images * w.height * w.width, w.channels, [=](Index pixel, auto cells) {
      float* sum = dx + pixel * w.channels;
      cells.For([=](Index i) { sum[i] = 0; });
      w.ForWindowsOver(pixel, [=](Index output, Index place) {
        const Index first = output * w.channels;
        cells.For([=](Index i) {
          const float gradient = dy[first + i];
          sum[i] += winners[first + i] == static_cast<std::int32_t>(place) ? gradient : 0;
        });
      });
    });
  }

  // For windows that tile the image, as they usually do: no pixel needs a search for its windows.
  STEPGRAPH_KERNEL static void RunTiled(auto threads, float* dx, const float* dy,
                                        const std::int32_t* winners, SlidingWindow w) {
    threads.ForEachCell(w.outputs(), w.channels, [=](Index pixel, auto cells) {
      const Index band = pixel / w.out_width;
      float* corner = dx + (band * w.width + pixel - band * w.out_width) * w.stride * w.channels;
      const Index first = pixel * w.channels;
      for (Index y = 0; y < w.rows; ++y) {
        for (Index x = 0; x < w.columns; ++x) {
          float* to = corner + (y * w.width + x) * w.channels;
          const auto place = static_cast<std::int32_t>(y * w.columns + x);
          cells.For([=](Index i) {
            const float gradient = dy[first + i];
            to[i] = winners[first + i] == place ? gradient : 0;
          });
        }
      }
    });
  }
};

}  // namespace stepgraph::kernels

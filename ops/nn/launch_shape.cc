// The figures here come from arithmetic on an H100's limits. None has been tuned on a GPU.

#include "stepgraph/internal/ops/launch_shape.h"

#include <algorithm>
#include <bit>

#include "stepgraph/internal/backend.h"

namespace stepgraph::kernels {
namespace {

constexpr Index kWarp = 32;
constexpr Index kMostBlocks = 1 << 14;
constexpr Index kThreadsPerMultiprocessor = 2048;
// A sum of fewer elements takes less time than the launch that would finish its parts.
constexpr Index kWorthCutting = 1 << 15;

Index Multiprocessors(Device device) { return device.impl().multiprocessors; }

Index PowerOfTwoFor(Index n) {
  return static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(n)));
}

// The threads that a row of SumColumns can use.
Index ThreadsForColumns(Index columns) { return columns % 4 == 0 ? columns / 4 : columns; }

// Small kernels get small blocks, so that they still reach every multiprocessor.
Index BlockFor(Index threads, Index multiprocessors) {
  Index block = kBlockThreads;
  while (block > kWarp && threads < block * multiprocessors) block /= 2;
  return block;
}

LaunchShape Grid(Index blocks, Index blocks_across, Index across, Index down) {
  const auto narrow = [](Index n) { return static_cast<unsigned>(n); };
  return {narrow(std::clamp<Index>(blocks, 1, kMostBlocks)), narrow(blocks_across), narrow(across),
          narrow(down)};
}

// A row gets up to a warp, and more while that helps to fill the device.
Index ThreadsForRow(Index rows, Index length, Index multiprocessors) {
  const Index packs = DivideUp(length, 4);
  Index across = std::min(PowerOfTwoFor(packs), kWarp);
  while (rows > 0 && across < packs &&
         rows * across < multiprocessors * kThreadsPerMultiprocessor) {
    across *= 2;
  }
  return across;
}

LaunchShape OfCells(Index rows, Index columns, Index multiprocessors) {
  const Index across = ThreadsForRow(rows, columns, multiprocessors);
  const Index block = BlockFor(rows * std::min(across, DivideUp(columns, 4)), multiprocessors);
  const Index x = std::min(across, block);
  const Index pieces = std::min(across / x, std::max<Index>(1, DivideUp(columns, 4 * x)));
  return Grid(DivideUp(rows, block / x), pieces, x, block / x);
}

LaunchShape OfRows(Index rows, Index length, Index parts, Index multiprocessors) {
  // A whole block takes a long row, so that fewer rows are under way and each stays in the cache.
  constexpr Index kPerThread = 32;
  const Index team = std::min<Index>(
      std::max(ThreadsForRow(rows, length, multiprocessors), PowerOfTwoFor(length / kPerThread)),
      kBlockThreads);
  const Index down = team > kWarp || parts > 1 ? 1 : BlockFor(rows * team, multiprocessors) / team;
  return Grid(DivideUp(rows, down), parts, team, down);
}

LaunchShape OfColumns(Index height, Index columns, Index parts, Index multiprocessors) {
  const Index threads = ThreadsForColumns(columns);
  const auto blocks = [&](Index across) { return parts * DivideUp(threads, across); };
  Index across = std::min(PowerOfTwoFor(threads), kWarp);
  while (across > 2 && blocks(across) < multiprocessors) across /= 2;  // Two fill a sector.
  return Grid(blocks(across), 1, across,
              std::clamp(PowerOfTwoFor(height), kWarp / across, kBlockThreads / across));
}

}  // namespace

LaunchShape ShapeOf(Width width, Device device) {
  const Index multiprocessors = Multiprocessors(device);
  switch (width.loop) {
    case Width::Loop::kCells:
      return OfCells(width.rows, width.columns, multiprocessors);
    case Width::Loop::kRows:
      return OfRows(width.rows, width.columns, width.parts, multiprocessors);
    case Width::Loop::kColumns:
      return OfColumns(width.rows, width.columns, width.parts, multiprocessors);
    case Width::Loop::kRowsInOneBlock: {
      const Index team = std::min(PowerOfTwoFor(DivideUp(width.columns, 4)), kWarp);
      return Grid(1, 1, team, kBlockThreads / team);
    }
    default: {
      const Index block = BlockFor(width.columns, multiprocessors);
      return Grid(DivideUp(width.columns, block), 1, block, 1);
    }
  }
}

LaunchShape ShapeOfTiles(Index tiles) { return Grid(tiles, 1, kBlockThreads, 1); }

Index BlocksForRow(Device device, Index rows, Index length, Index arrays) {
  constexpr Index kWorthMoreLaunches = 250'000;  // A megabyte of floats.
  const Index multiprocessors = Multiprocessors(device);
  if (rows >= multiprocessors || rows * length * arrays <= kWorthMoreLaunches) return 1;
  return std::min(DivideUp(4 * multiprocessors, rows), DivideUp(length, kBlockThreads));
}

Columns InParts(Device device, Index rows, Index columns, Index groups) {
  Index parts = 1;
  if (groups * columns == 0) return {rows, columns, parts, groups};
  if (device.backend() == Backend::kCpu) {
    parts = std::min({rows / 64, rows * columns / 4096, 256 / groups});
  } else if (groups * rows * columns > kWorthCutting || rows > 8 * kBlockThreads) {
    const Index tiles = groups * DivideUp(ThreadsForColumns(columns), kWarp);
    parts = std::min({rows / 16, rows * columns / 512, 4 * Multiprocessors(device) / tiles});
  }
  return {rows, columns, std::max<Index>(parts, 1), groups};
}

}  // namespace stepgraph::kernels

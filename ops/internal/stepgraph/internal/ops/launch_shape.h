#pragma once

#include "stepgraph/internal/ops/kernel.h"

// How work is cut up for a device. It depends only on the sizes and the device, so results repeat.
namespace stepgraph::kernels {

inline constexpr int kBlockThreads = 256;

// A CUDA grid. A block's sides are powers of two, and it has 32 to kBlockThreads threads. The loops
// are right with any number of `blocks`. In ForEachRow, a team wider than a warp is a whole block.
struct LaunchShape {
  unsigned blocks;
  unsigned blocks_across;  // That share a row.
  unsigned threads_across;
  unsigned threads_down;
};

LaunchShape ShapeOf(Width width, Device device);

// For a kernel that takes `tiles` in turn, with a full block for each.
LaunchShape ShapeOfTiles(Index tiles);

// How many blocks should share each row, in a kernel that moves `arrays` matrices of this size.
Index BlocksForRow(Device device, Index rows, Index length, Index arrays);

// Cuts the matrices into as many parts as keep the device busy. Unless that is one, their sums need
// a second launch.
Columns InParts(Device device, Index rows, Index columns, Index groups = 1);

}  // namespace stepgraph::kernels

namespace stepgraph {

// Calls `queue` with the stream for an op's kernels. Outside a step, it then waits for them.
void RunOp(Device device, FunctionRef<void(const Stream&)> queue);

}  // namespace stepgraph

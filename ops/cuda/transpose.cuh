#pragma once

#include "kernels/layout.h"
#include "stepgraph/internal/ops/cuda_kernel.cuh"

namespace stepgraph::kernels {
inline constexpr int kTransposedSide = 32;
}  // namespace stepgraph::kernels

// A block takes a tile through shared memory, and each thread moves one vector in and one out. The
// tile's odd pitch keeps both directions free of bank conflicts.
static __global__ void __launch_bounds__(sg_kernels::kBlockThreads, sg_kernels::kBlocksPerSm<>)
    Transpose(float* dense, const float* source, sg_kernels::Planes planes) {
  using namespace sg_kernels;
  constexpr int kSide = kTransposedSide;
  constexpr int kPitch = kSide + 1;
  float* shared = Shared<float, kSide * kPitch>();
  const Index down = DivideUp(planes.rows, kSide);
  const Index across = DivideUp(planes.columns(), kSide);
  const Index line = threadIdx.x / 8;
  const Index lane = threadIdx.x % 8;
  for (Index tile = blockIdx.x; tile < planes.count * down * across; tile += gridDim.x) {
    const Index plane = tile / across / down;
    const Index top = tile / across % down * kSide;
    const Index left = tile % across * kSide;
    const Index rows = Lesser<Index>(kSide, planes.rows - top);
    const Index columns = Lesser<Index>(kSide, planes.columns() - left);
    if (line < columns) {
      const float* from =
          source + planes.source.OfRow(plane) + (left + line) * planes.column_step() + top;
      CudaCells{rows, lane, 8}.Map([&](Index i, float in) { shared[line * kPitch + i] = in; },
                                   from);
    }
    __syncthreads();
    if (line < rows) {
      float* to = dense + planes.dense.OfRow(plane) + (top + line) * planes.row_step + left;
      CudaCells{columns, lane, 8}.Map([&](Index i, float& out) { out = shared[i * kPitch + line]; },
                                      to);
    }
    __syncthreads();
  }
}

// NOLINTNEXTLINE(misc-definitions-in-headers): only kernels.cu includes this.
void sg_kernels::Transpose::OnCuda(Device device, float* dense, const float* source, Index /*rows*/,
                                   LiveCount /*unpadded*/, Strides strides) {
  const Planes planes(strides);
  const Index tiles = planes.count * DivideUp(planes.rows, kTransposedSide) *
                      DivideUp(planes.columns(), kTransposedSide);
  LaunchOwn(device, "Transpose", ::Transpose, ShapeOfTiles(tiles), dense, source, planes);
}

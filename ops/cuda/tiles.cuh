#pragma once

#include "stepgraph/internal/ops/cuda_kernel.cuh"

// Products of 64 by 64 tiles in float32, by one block through shared memory. Its 256 threads form a
// square, and each keeps 4 by 4 of a result in registers. Every thread must make the same calls.
namespace stepgraph::kernels::tiles {

inline constexpr int kSide = 64;
using Quad = Pack<float, 4>;

// A matrix in global memory, from the first row of a tile on. What lies beyond it reads as zero.
struct Matrix {
  const float* data;
  Index step;
  int rows;  // At most kSide.
  Index columns;
};

STEPGRAPH_KERNEL int Across() { return static_cast<int>(threadIdx.x % 16); }
// This thread's rows of any result. The 16 neighbouring threads that share them are half a warp.
STEPGRAPH_KERNEL int Row(int i) { return static_cast<int>(threadIdx.x / 16 * 4) + i; }
// Its columns of a result of Dots. They are spread out, so that reading b has no bank conflict.
STEPGRAPH_KERNEL int Column(int j) { return Across() + 16 * j; }

STEPGRAPH_KERNEL void Four(auto f) { CudaLanes<4>::Each(f); }

struct Fragment {
  STEPGRAPH_KERNEL void Each(auto f) {
    Four([&](int i) { Four([&](int j) { f(i, j, at[i][j]); }); });
  }
  Pack<Quad, 4> at{};
};

// Row `row` of one of the two shared tiles. Each row has a spare quad, which staggers the banks.
STEPGRAPH_KERNEL Quad* SharedRow(int tile, int row) {
  constexpr int kPitch = kSide / 4 + 1;
  return Shared<Quad, 2 * kSide * kPitch>() + (tile * kSide + row) * kPitch;
}

STEPGRAPH_KERNEL void Load(int tile, Matrix from, Index left) {
  const CudaLanes<4> lanes{left + 4 * Across()};
  Four([&](int i) {
    const float* row = from.data + Row(i) * from.step;
    Quad quad{};
    if (Row(i) < from.rows && lanes.first + 4 <= from.columns) {
      quad = lanes.Load(row);
    } else if (Row(i) < from.rows) {
      Four([&](int j) { quad[j] = lanes.first + j < from.columns ? row[lanes.first + j] : 0; });
    }
    SharedRow(tile, Row(i))[Across()] = quad;
  });
}

// The dot product of each row of a with each row of b.
STEPGRAPH_KERNEL Fragment Dots(Matrix a, Matrix b) {
  Fragment dots;
  for (Index left = 0; left < a.columns; left += kSide) {
    __syncthreads();
    Load(0, a, left);
    Load(1, b, left);
    __syncthreads();
    const auto quads = static_cast<int>(DivideUp(Lesser<Index>(a.columns - left, kSide), 4));
#pragma unroll 1
    for (int quad = 0; quad < quads; ++quad) {
      Pack<Quad, 4> of_a;
      Four([&](int i) { of_a[i] = SharedRow(0, Row(i))[quad]; });
      Four([&](int j) {
        const Quad of_b = SharedRow(1, Column(j))[quad];
        Four([&](int i) { Four([&](int l) { dots.at[i][j] += of_a[i][l] * of_b[l]; }); });
      });
    }
  }
  return dots;
}

// Adds weights · b to `sums`, for 64 of b's columns from `left`. The weights are laid out as Dots
// gives them, while a thread's columns of `sums` are neighbours.
STEPGRAPH_KERNEL void Mix(Fragment& sums, Fragment& weights, Matrix b, Index left) {
  __syncthreads();
  weights.Each([](int i, int j, float weight) {
    SharedRow(0, Row(i))[Column(j) / 4][Column(j) % 4] = weight;
  });
  Load(1, b, left);
  __syncthreads();
  const auto quads = (b.rows + 3) / 4;
#pragma unroll 1
  for (int quad = 0; quad < quads; ++quad) {
    Pack<Quad, 4> of_a;
    Four([&](int i) { of_a[i] = SharedRow(0, Row(i))[quad]; });
    Four([&](int l) {
      const Quad of_b = SharedRow(1, 4 * quad + l)[Across()];
      sums.Each([&](int i, int j, float& sum) { sum += of_a[i][l] * of_b[j]; });
    });
  }
}

// Writes the sums of Mix to `to`, which is laid out as `like` is.
STEPGRAPH_KERNEL void Store(float* to, Matrix like, Index left, Fragment& sums) {
  const CudaLanes<4> lanes{left + 4 * Across()};
  Four([&](int i) {
    if (Row(i) >= like.rows) return;
    float* row = to + Row(i) * like.step;
    if (lanes.first + 4 <= like.columns) return lanes.Store(row, sums.at[i]);
    Four([&](int j) {
      if (lanes.first + j < like.columns) row[lanes.first + j] = sums.at[i][j];
    });
  });
}

}  // namespace stepgraph::kernels::tiles

#include <algorithm>

#include "kernels/layout.h"
#include "stepgraph/internal/ops/cpu_threads.h"
#include "vectors.h"

namespace stepgraph::kernels {

// A tile goes through a buffer. In the arrays themselves, its rows are often a power of two apart,
// and would evict each other; this way each is moved in one run, which prefetchers follow.
void Transpose::OnCpu(float* dense, const float* source, Index /*rows*/, LiveCount /*unpadded*/,
                      Strides strides) {
  static constexpr Index kRows = 128;
  static constexpr Index kColumns = 256;
  const Planes planes(strides);
  const Index down = DivideUp(planes.rows, kRows);
  const Index across = DivideUp(planes.columns(), kColumns);
  const Index cost = 2 * std::min(planes.rows, kRows) * std::min(planes.columns(), kColumns);
  SplitAmongThreads(planes.count * across * down, cost, [&](Index begin, Index end) {
    Vectorised([=](auto width) {
      constexpr Index kPitch = kColumns + kLine;
      alignas(64) std::array<float, kRows * kPitch> buffer;
      for (Index tile = begin; tile < end; ++tile) {
        const Index plane = tile / down / across;
        // Threads part the longer side, or each one's prefetcher would take the other's lines.
        const Index top = (down > across ? tile / across : tile) % down * kRows;
        const Index left = (down > across ? tile : tile / down) % across * kColumns;
        const Index rows = std::min(kRows, planes.rows - top);
        const Index columns = std::min(kColumns, planes.columns() - left);
        const float* from = source + planes.source.OfRow(plane) + left * planes.column_step() + top;
        float* to = dense + planes.dense.OfRow(plane) + top * planes.row_step + left;
        for (Index strip = 0; strip < columns; strip += width) {
          const float* first = from + strip * planes.column_step();
          for (Index i = width; i < 2 * width; ++i)
            CpuCells{0, rows}.Expect(first, i * planes.column_step());
          TransposeBlock<width>(&buffer[strip], kPitch, first, planes.column_step(),
                                std::min<Index>(width, columns - strip), rows);
        }
        for (Index row = 0; row < rows; ++row) {
          CpuCells{0, columns}.Expect(to, (row + 2) * planes.row_step);
          CpuTeam::Map(
              columns, [](Index, float& out, float in) { out = in; }, to + row * planes.row_step,
              &buffer[row * kPitch]);
        }
      }
    });
  });
}

}  // namespace stepgraph::kernels

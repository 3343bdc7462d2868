#include "gemm.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "cuda_sim/rules/launch.h"
#include "cuda_sim/rules/memory.h"

namespace cuda_sim {
namespace {

constexpr std::int64_t kSplitFrom = 512;

bool IsAllocated(const Matrix& matrix) {
  const std::int64_t elements = (matrix.batches - 1) * matrix.batch_stride +
                                (matrix.columns - 1) * matrix.leading + matrix.rows;
  return TheMemory().Covers(matrix.data, elements * sizeof(float));
}

float RoundedToTf32(float value) {
  if (!std::isfinite(value)) return value;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + 0x1000) & ~0x1FFFU);
}

// op(matrix) of one batch, as a dense column-major matrix.
std::vector<float> Pack(const Matrix& matrix, std::int64_t batch, bool tf32) {
  const float* data = matrix.data + batch * matrix.batch_stride;
  std::vector<float> packed(matrix.rows * matrix.columns);
  for (std::int64_t column = 0; column < matrix.columns; ++column) {
    for (std::int64_t row = 0; row < matrix.rows; ++row) {
      packed[matrix.transposed ? row * matrix.columns + column : column * matrix.rows + row] =
          data[column * matrix.leading + row];
    }
  }
  if (tf32) std::ranges::transform(packed, packed.begin(), RoundedToTf32);
  return packed;
}

// op(a) * op(b), densely, batch after batch.
void Multiply(const Gemm& gemm, float* sums) {
  if (!IsAllocated(gemm.a) || !IsAllocated(gemm.b)) {
    RaiseFault("a GEMM read past its operand: a size or leading dimension is wrong");
    return;
  }
  const std::int64_t m = gemm.d.rows;
  const std::int64_t depth = gemm.a.op_columns();
  for (std::int64_t batch = 0; batch < gemm.d.batches; ++batch) {
    const std::vector<float> a = Pack(gemm.a, batch, gemm.tf32);
    const std::vector<float> b = Pack(gemm.b, batch, gemm.tf32);
    for (std::int64_t column = 0; column < gemm.d.columns; ++column, sums += m) {
      std::fill_n(sums, m, 0.0F);
      for (std::int64_t k = 0; k < depth; ++k) {
        const float factor = b[column * depth + k];
        for (std::int64_t row = 0; row < m; ++row) sums[row] += a[k * m + row] * factor;
      }
    }
  }
}

void Store(const Gemm& gemm, const float* sums) {
  const auto& [a, b, c, d, alpha, beta, bias, relu, hides_nans, workspace, tf32] = gemm;
  if (!IsAllocated(d) || (beta != 0 && !IsAllocated(c)) ||
      (bias != nullptr && !TheMemory().Covers(bias, d.rows * sizeof(float)))) {
    RaiseFault("a GEMM wrote past its result: a size or leading dimension is wrong");
    return;
  }
  for (std::int64_t batch = 0; batch < d.batches; ++batch) {
    for (std::int64_t column = 0; column < d.columns; ++column) {
      float* out = const_cast<float*>(d.data) + batch * d.batch_stride + column * d.leading;
      for (std::int64_t row = 0; row < d.rows; ++row) {
        float value = alpha * *sums++;
        if (beta != 0) value += beta * c.data[batch * c.batch_stride + column * c.leading + row];
        if (bias != nullptr) value += bias[row];
        out[row] = relu && (value < 0 || (hides_nans && std::isnan(value))) ? 0 : value;
      }
    }
  }
}

}  // namespace

void Gemm::ExpectConsistent() const {
  for (const Matrix* matrix : {&a, &b, &c, &d}) {
    Expect(matrix->rows > 0 && matrix->columns > 0 && matrix->leading >= matrix->rows &&
           matrix->batches == d.batches);
  }
  Expect(a.op_rows() == d.rows && b.op_columns() == d.columns && a.op_columns() == b.op_rows() &&
         c.rows == d.rows && c.columns == d.columns);
}

std::size_t Gemm::WorkspaceWanted() const {
  return a.op_columns() >= kSplitFrom ? d.batches * d.rows * d.columns * sizeof(float) : 0;
}

void SubmitGemm(CUstream_st& stream, const Gemm& gemm) {
  gemm.ExpectConsistent();
  Expect(reinterpret_cast<std::uintptr_t>(gemm.workspace.data()) % 256 == 0);
  const std::size_t wanted = gemm.WorkspaceWanted();
  if (wanted == 0 || wanted > gemm.workspace.size()) {
    SubmitLibraryKernel(stream, "sm90_xmma_sgemm", {gemm.a.data, gemm.b.data, gemm.d.data}, [gemm] {
      std::vector<float> sums(gemm.d.batches * gemm.d.rows * gemm.d.columns);
      Multiply(gemm, sums.data());
      Store(gemm, sums.data());
    });
    return;
  }
  auto* sums = reinterpret_cast<float*>(gemm.workspace.data());
  SubmitLibraryKernel(stream, "sm90_xmma_sgemm_split", {gemm.a.data, gemm.b.data, sums},
                      [=] { Multiply(gemm, sums); });
  SubmitLibraryKernel(stream, "sm90_xmma_sgemm_reduce", {sums, gemm.d.data},
                      [=] { Store(gemm, sums); });
}

}  // namespace cuda_sim

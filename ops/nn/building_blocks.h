#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "stepgraph/ops/autodiff.h"
#include "stepgraph/ops/parameters.h"

// What one family of ops offers the others. The caller has already checked dtypes and devices.
namespace stepgraph {

// The sizes that both lists broadcast to.
std::vector<std::int64_t> CommonSizes(const char* op, std::span<const std::int64_t> a,
                                      std::span<const std::int64_t> b);

// How x repeats to fill `shape`, whose first axis is a batch padded to `bucket`, unless that is 0.
struct Repetition {
  Repetition() = default;
  Repetition(const char* op, const Tensor& x, const Shape& shape, std::int64_t bucket);

  // Sums a gradient of `shape` to x's.
  Tensor Undo(const Tensor& gradient) const;

  Shape original;
  std::vector<int> axes;  // Of `shape`.
};

// Writes that repetition out.
Tensor Expand(const char* op, const Tensor& x, const Shape& shape, std::int64_t bucket);

// [..., m, k] by [..., k, n], or by the transpose of [..., n, k]. Either the leading axes are
// equal, or `b` has none and multiplies each of a's matrices.
Tensor BatchedProduct(const Tensor& a, const Tensor& b, bool b_transposed);

// In place. `bias` may be null, and with nothing to apply nothing is launched.
void ApplyBiasRelu(Device device, float* y, const float* bias, std::int64_t rows,
                   std::int64_t columns, bool relu);

// For y = ReLU(z + bias) along the last axis: writes the bias's gradient, if wanted, and returns
// z's. Without `y` there was no ReLU.
Tensor UndoBiasRelu(const Tensor& dy, const Tensor& y, const InputGradients::Target& bias);

// Adds row i of dy to row indices[i] of the table's gradient, which has `count` rows.
void AddToRows(const InputGradients::Target& dtable, std::int64_t count, const Tensor& indices,
               const Tensor& dy);

// Fills a float32 tensor with random values, distributed as `init` says.
void Draw(const Tensor& tensor, Init init, Random random);

}  // namespace stepgraph

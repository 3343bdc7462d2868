#pragma once

#include <cstring>
#include <utility>

#include "stepgraph/internal/ops/kernel.h"

// Explicit vectors, for the few CPU loops that no compiler finds by itself. Use them inside
// Vectorised, at the width that it passes.
namespace stepgraph::kernels {

template <typename T, int kCount>
using Vector [[gnu::vector_size(sizeof(T) * kCount)]] = T;

template <int kCount>
Vector<float, kCount> LoadVector(const float* from) {
  Vector<float, kCount> vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

void StoreVector(void* to, const auto& vector) { std::memcpy(to, &vector, sizeof vector); }

// Calls f(i) for each constant i below kCount, so that arrays of vectors stay in registers.
template <int kCount>
void Unrolled(auto f) {
  [&]<int... kEach>(std::integer_sequence<int, kEach...>) {
    (f(std::integral_constant<int, kEach>()), ...);
  }(std::make_integer_sequence<int, kCount>());
}

// Takes elements from a and b in turn, starting at `kFirst` of each.
template <int kFirst, typename V>
V Interleave(const V& a, const V& b) {
  constexpr int kCount = sizeof a / sizeof a[0];
  return [&]<int... kEach>(std::integer_sequence<int, kEach...>) {
    return __builtin_shufflevector(a, b, (kFirst + kEach / 2 + kEach % 2 * kCount)...);
  }(std::make_integer_sequence<int, kCount>());
}

// to[column * to_step + row] = from[row * from_step + column], for a square of kCount.
template <int kCount>
void TransposeSquare(float* to, Index to_step, const float* from, Index from_step) {
  // NOLINTBEGIN(modernize-avoid-c-arrays): a template's argument would lose the vector's attribute.
  Vector<float, kCount> rows[kCount];
  Vector<float, kCount> next[kCount];
  // NOLINTEND(modernize-avoid-c-arrays)
  Unrolled<kCount>([&](auto i) { rows[i] = LoadVector<kCount>(from + i * from_step); });
  Unrolled<__builtin_ctz(kCount)>([&](auto /*round*/) {
    Unrolled<kCount / 2>([&](auto i) {
      next[2 * i] = Interleave<0>(rows[i], rows[i + kCount / 2]);
      next[2 * i + 1] = Interleave<kCount / 2>(rows[i], rows[i + kCount / 2]);
    });
    Unrolled<kCount>([&](auto i) { rows[i] = next[i]; });
  });
  Unrolled<kCount>([&](auto i) { StoreVector(to + i * to_step, rows[i]); });
}

// The same for any `rows` and `columns` of `from`. Squares at the far edges overlap the others.
template <int kCount>
void TransposeBlock(float* to, Index to_step, const float* from, Index from_step, Index rows,
                    Index columns) {
  if (rows < kCount || columns < kCount) {
    if constexpr (kCount > 4)
      return TransposeBlock<kCount / 2>(to, to_step, from, from_step, rows, columns);
    for (Index column = 0; column < columns; ++column) {
      for (Index row = 0; row < rows; ++row)
        to[column * to_step + row] = from[row * from_step + column];
    }
    return;
  }
  for (Index top = 0; top < rows; top += kCount) {
    for (Index left = 0; left < columns; left += kCount) {
      const Index row = Lesser(top, rows - kCount);
      const Index column = Lesser(left, columns - kCount);
      TransposeSquare<kCount>(to + column * to_step + row, to_step, from + row * from_step + column,
                              from_step);
    }
  }
}

}  // namespace stepgraph::kernels

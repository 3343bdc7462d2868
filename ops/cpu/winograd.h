#pragma once

#include "vectors.h"

// Winograd's transforms. A tile of 2 by 2 outputs is Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A, for a filter g and
// 4 by 4 inputs d. That takes 16 multiplications where the direct method takes 36. As the
// transforms only add and halve, it is about as precise.
// NOLINTBEGIN(modernize-avoid-c-arrays): a template's argument would lose the vector's attribute.
namespace stepgraph::kernels {

template <int kRows, int kColumns>
struct Factors {
  static constexpr int kOut = kRows;
  static constexpr int kIn = kColumns;

  constexpr Factors<kColumns, kRows> Transposed() const {
    Factors<kColumns, kRows> turned{};
    for (int i = 0; i < kRows * kColumns; ++i) {
      turned.at[i / kRows][i % kRows] = at[i % kRows][i / kRows];
    }
    return turned;
  }

  float at[kRows][kColumns];
};

// Bᵀ, G and Aᵀ. The weights' gradient takes the last two the other way.
inline constexpr Factors<4, 4> kOfInputs{
    {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}}};
inline constexpr Factors<4, 3> kOfFilters{
    {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}}};
inline constexpr Factors<2, 4> kToOutputs{{{1, 1, 1, 0}, {0, 1, -1, -1}}};
inline constexpr auto kOfOutputs = kToOutputs.Transposed();
inline constexpr auto kToFilters = kOfFilters.Transposed();
inline constexpr Index kPoints = 16;

// Calls store(i, value) for the elements of T·S·Tᵀ, where load(i) gives those of the square S.
template <Factors kFactors>
void Transform(auto load, auto store) {
  constexpr int kIn = kFactors.kIn;
  constexpr int kOut = kFactors.kOut;
  using Floats = decltype(load(0));
  const auto dot = [](auto row, auto element) {
    Floats sum = -Floats{};  // Adding to -0 changes nothing, so the compiler leaves it out.
    Unrolled<kIn>([&](auto i) {
      constexpr float kFactor = kFactors.at[decltype(row)::value][decltype(i)::value];
      if constexpr (kFactor != 0) sum += kFactor * element(i);
    });
    return sum;
  };
  Unrolled<kOut>([&](auto row) {
    Floats half[kIn];
    Unrolled<kIn>([&](auto j) { half[j] = dot(row, [&](int i) { return load(i * kIn + j); }); });
    Unrolled<kOut>([&](auto column) {
      store(row * kOut + column, dot(column, [&](int j) { return half[j]; }));
    });
  });
}

}  // namespace stepgraph::kernels
// NOLINTEND(modernize-avoid-c-arrays)

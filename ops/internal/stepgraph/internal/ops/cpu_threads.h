#pragma once

#include <algorithm>
#include <array>
#include <limits>

#include "stepgraph/engine/cpu.h"
#include "stepgraph/internal/ops/kernel.h"
#include "stepgraph/internal/ops/thread_pool.h"

// glibc has vector forms of these, good to 4 ulp, which it declares only under -ffast-math.
#if defined(__x86_64__) && !defined(__clang__) && defined(__GLIBC__) && __GLIBC_MINOR__ >= 35
extern "C" {
__attribute__((simd("notinbranch"))) float expf(float) noexcept;
__attribute__((simd("notinbranch"))) float logf(float) noexcept;
__attribute__((simd("notinbranch"))) float log1pf(float) noexcept;
__attribute__((simd("notinbranch"))) float tanhf(float) noexcept;
}
#endif

namespace stepgraph::kernels {

#ifdef __x86_64__
inline bool HasAvx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

template <typename F>
__attribute__((target("avx2,fma"), flatten)) void RunWithAvx2(const F& loop, Index begin,
                                                              Index end) {
  F copy = loop;  // Its captures can then live in registers.
  copy(begin, end);
}
#endif

// Calls loop(begin, end), which is compiled twice: for any processor, and for those with AVX2.
template <typename F>
void Vectorised(const F& loop, Index begin, Index end) {
#ifdef __x86_64__
  if (HasAvx2()) return RunWithAvx2(loop, begin, end);
#endif
  loop(begin, end);
}

template <typename F>
void Parallel(Index n, Index cost, const F& loop) {
  SplitAmongThreads(n, cost, [&](Index begin, Index end) { Vectorised(loop, begin, end); });
}

struct CpuTeam {
  static bool leader() { return true; }

  static void For(Index n, auto f) {
#pragma omp simd
    for (Index i = 0; i < n; ++i) f(i);
  }

  static float Sum(Index n, auto f) {
    // Short runs are summed in float and their sums in double, so a long sum keeps its precision.
    constexpr Index kRun = 1024;
    double total = 0;
    for (Index begin = 0; begin < n; begin += kRun) {
      const Index end = std::min(n, begin + kRun);
      float sum = 0;
#pragma omp simd reduction(+ : sum)
      for (Index i = begin; i < end; ++i) sum += f(i);
      total += sum;
    }
    return static_cast<float>(total);
  }

  static float Max(Index n, auto f) {
    float most = -std::numeric_limits<float>::infinity();

#pragma omp simd reduction(max : most)
    for (Index i = 0; i < n; ++i) {
      const float value = f(i);
      most = value > most ? value : most;
    }
    return most;
  }
};

// All columns of a row.
struct CpuCells {
  void For(auto f) const { CpuTeam::For(columns, f); }
  Index columns;
};

// See kernel.h. Each result is computed by one thread, so none depends on the thread count.
struct CpuThreads {
  static bool leader() { return true; }
  static void Barrier() {}

  static void ForEach(Index n, auto f) {
    constexpr Index kTypicalCost = 8;
    Parallel(n, kTypicalCost, [f](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) f(i);
    });
  }

  template <typename... Floats>
  static void Map(Index n, auto f, Floats*... arrays) {
    Parallel(n, sizeof...(arrays), [=](Index begin, Index end) {
#pragma omp simd
      for (Index i = begin; i < end; ++i) f(i, arrays[i]...);
    });
  }

  static void ForEachRow(Index rows, Index length, auto f) {
    Parallel(rows, 4 * length, [f](Index begin, Index end) {
      for (Index row = begin; row < end; ++row) f(row, CpuTeam());
    });
  }

  static void ForEachCell(Index rows, Index columns, auto f) {
    ForEachRow(rows, columns, [=](Index row, CpuTeam /*team*/) { f(row, CpuCells{columns}); });
  }

  static void SumColumns(Index rows, Index columns, Index parts, auto value, auto store) {
    static constexpr Index kTile = 256;
    const Index length = parts > 0 ? (rows + parts - 1) / parts : 0;
    const Index tiles = (columns + kTile - 1) / kTile;
    Parallel(parts * tiles, 2 * length * std::min(columns, kTile), [=](Index begin, Index end) {
      for (Index tile = begin; tile < end; ++tile) {
        const Index part = tile / tiles;
        const Index top = part * length;
        const Index height = std::min(length, rows - top);
        if (columns == 1) {
          store(part, 0, CpuTeam::Sum(height, [&](Index row) { return value(top + row, 0); }));
          continue;
        }
        const Index first = tile % tiles * kTile;
        const Index width = std::min(kTile, columns - first);
        std::array<float, kTile> sums{};
        for (Index row = top; row < top + height; ++row) {
          CpuTeam::For(width, [&](Index i) { sums[i] += value(row, first + i); });
        }
        for (Index i = 0; i < width; ++i) store(part, first + i, sums[i]);
      }
    });
  }

  static float SumAll(Index n, auto f) { return CpuTeam::Sum(n, f); }

  static Words Bits(Random random, Index block) {
    const auto bits = cpu::RandomBits(random, static_cast<std::uint64_t>(block));
    return {{bits[0], bits[1], bits[2], bits[3]}};
  }

  static Index Advance(Index* count, unsigned* /*arrivals*/) { return ++*count; }
};

}  // namespace stepgraph::kernels

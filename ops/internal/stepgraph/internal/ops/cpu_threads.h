#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <type_traits>

#include "stepgraph/engine/cpu.h"
#include "stepgraph/internal/ops/exponential.h"
#include "stepgraph/internal/ops/kernel.h"
#include "stepgraph/internal/ops/thread_pool.h"
#include "stepgraph/internal/ops/vectorised.h"

// glibc has a vector form of this, good to 4 ulp, which it declares only under -ffast-math.
#if defined(__x86_64__) && !defined(__clang__) && defined(__GLIBC__) && __GLIBC_MINOR__ >= 35
extern "C" __attribute__((simd("notinbranch"))) float logf(float) noexcept;
#endif

// The loops of kernel.h on the CPU. Each result is computed by one thread, in an order that does
// not depend on how many there are.
namespace stepgraph::kernels {

// The floats of a cache line, and of the widest vector.
inline constexpr int kLine = 16;

// Calls loop(begin, end) for each thread's share of n items of `cost`.
template <typename F>
void Parallel(Index n, Index cost, const F& loop) {
  SplitAmongThreads(n, cost, [&](Index begin, Index end) {
    Vectorised([=](auto /*width*/) { loop(begin, end); });
  });
}

// Calls f(i) for each i below n, as lanes of vectors. No call may depend on another.
template <typename Count>
void Simd(Count n, auto f) {
#pragma omp simd
  for (Count i = 0; i < n; ++i) f(i);
}

// Asks for the cache line `ahead` elements on, which need not exist. The processor's own prefetcher
// keeps up with a plain pass, but stops while a loop computes or goes over a row again.
template <typename T>
void Prefetch(const T* address, Index ahead = 1024) {
  __builtin_prefetch(
      reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(address) + ahead * sizeof(T)));
  asm volatile("");  // GCC drops a function that does nothing else.
}

template <int kCount>
struct CpuLanes {
  static void Each(auto f) { Simd(kCount, f); }

  template <typename T>
  static Pack<T, kCount> Repeat(T value) {
    Pack<T, kCount> pack;
    Each([&](int i) { pack[i] = value; });
    return pack;
  }

  template <typename T>
  Pack<T, kCount> Load(const T* row) const {
    for (int i = 0; i + kLine <= kCount; i += kLine) Prefetch(row + first + i);
    Pack<T, kCount> pack;
    Each([&, from = row + first](int i) { pack[i] = from[i]; });
    return pack;
  }

  template <typename T>
  void Store(T* row, const Pack<T, kCount>& pack) const {
    for (int i = 0; i + kLine <= kCount; i += kLine) Prefetch(row + first + i);
    Each([&, to = row + first](int i) { to[i] = pack[i]; });
  }

  void Map(auto f, auto*... arrays) const {
    Each([=, first = first](int i) { f(first + i, arrays[first + i]...); });
  }

  Index first;
};

// A thread's part of a row.
struct CpuCells {
  void Map(auto f, auto*... arrays) const {
    Simd(end - begin, [=, begin = begin](Index i) { f(begin + i, arrays[begin + i]...); });
  }

  void InPacks(auto f) const {
    Index i = begin;
    for (; i + kLine <= end; i += kLine) f(CpuLanes<kLine>{i});
    for (; i + 4 <= end; i += 4) f(CpuLanes<4>{i});
    for (; i < end; ++i) f(CpuLanes<1>{i});
  }

  // For an f whose own loops cost more than their arithmetic on one vector.
  void InWidePacks(auto f) const {
    Index i = begin;
    for (; i + 4 * kLine <= end; i += 4 * kLine) f(CpuLanes<4 * kLine>{i});
    CpuCells{i, end}.InPacks(f);
  }

  // A row that lies `ahead` elements on will be read soon. Only a short one needs telling.
  void Expect(const float* row, Index ahead) const {
    for (Index i = begin; i < end && end <= 256; i += kLine) Prefetch(row + i, ahead);
  }

  Index begin, end;
};

// A running result in each of several lanes. The halves of Pairs are kept apart, as vectors.
template <typename T, int kCount>
struct Running {
  T Get(Index i) const { return values[i]; }
  void Set(Index i, T value) { values[i] = value; }
  std::array<T, kCount> values;
};

template <int kCount>
struct Running<Pair, kCount> {
  Pair Get(Index i) const { return {firsts[i], seconds[i]}; }
  void Set(Index i, Pair value) {
    firsts[i] = value.first;
    seconds[i] = value.second;
  }
  std::array<float, kCount> firsts, seconds;
};

struct CpuTeam {
  static bool leader() { return true; }

  static void Map(Index n, auto f, auto*... arrays) { CpuCells{0, n}.Map(f, arrays...); }

  static auto Sum(Index n, auto f, auto*... arrays) {
    using T = decltype(f(n, *arrays...));
    const auto add = [](T a, T b) { return a + b; };
    // Short runs are summed in float and their sums in double, so a long sum keeps its precision.
    constexpr Index kRun = 2048;
    std::array<double, 2> total{};
    for (Index begin = 0; begin < n; begin += kRun) {
      const T sum = Reduce(begin, std::min(n, begin + kRun), T{}, add, f, arrays...);
      if constexpr (std::is_same_v<T, Pair>) {
        total = {total[0] + sum.first, total[1] + sum.second};
      } else {
        total[0] += sum;
      }
    }
    if constexpr (std::is_same_v<T, Pair>) {
      return Pair{static_cast<float>(total[0]), static_cast<float>(total[1])};
    } else {
      return static_cast<float>(total[0]);
    }
  }

  static auto Max(Index n, auto f, auto*... arrays) {
    using T = decltype(f(n, *arrays...));
    const auto greater = [](T a, T b) { return Greater(a, b); };
    return Reduce(0, n, std::numeric_limits<T>::lowest(), greater, f, arrays...);
  }

  // The largest element, and the sum of exp(x[i] - largest).
  static Pair SumOfExps(Index n, const float* x) {
    const float most = Max(n, [](Index, float value) { return value; }, x);
    return {most, Sum(n, [=](Index, float value) { return ExpOfNegative(value - most); }, x)};
  }

 private:
  template <typename T>
  static T Reduce(Index begin, Index end, T result, auto merge, auto f, auto*... arrays) {
    if (end - begin >= kLine) {
      Running<T, kLine> lanes;
      Simd(kLine, [&](int i) { lanes.Set(i, result); });
      for (; begin + kLine <= end; begin += kLine) {
        (Prefetch(arrays + begin), ...);
        Simd(kLine,
             [&](int i) { lanes.Set(i, merge(lanes.Get(i), f(begin + i, arrays[begin + i]...))); });
      }
      const auto fold = [&](int half) {
        Simd(half, [&](int i) { lanes.Set(i, merge(lanes.Get(i), lanes.Get(half + i))); });
      };
      fold(8);
      fold(4);
      result = merge(merge(lanes.Get(0), lanes.Get(2)), merge(lanes.Get(1), lanes.Get(3)));
    }
    for (; begin < end; ++begin) result = merge(result, f(begin, arrays[begin]...));
    return result;
  }
};

struct CpuThreads {
  static bool leader() { return true; }
  static void Barrier() {}

  static void ForEach(Index n, auto f) {
    Parallel(n, kTypicalCost, [f](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) f(i);
    });
  }

  static void Map(Index n, auto f, auto*... arrays) {
    InLines(n, sizeof...(arrays), [=](CpuCells cells) { cells.Map(f, arrays...); });
  }

  static void InPacks(Index n, auto f) {
    InLines(n, kTypicalCost, [=](CpuCells cells) { cells.InPacks(f); });
  }

  static void ForEachCell(Index rows, Index columns, auto f) {
    static constexpr Index kPiece = 1 << 13;  // So that threads can share a long row.
    const Index pieces = DivideUp(columns, kPiece);
    Parallel(rows * pieces, 4 * std::min(columns, kPiece), [=](Index begin, Index end) {
      if (begin == end) return;
      Index row = begin / pieces;
      Index first = begin % pieces * kPiece;
      for (Index i = begin; i < end; ++i) {
        f(row, CpuCells{first, std::min(columns, first + kPiece)});
        first = first + kPiece < columns ? first + kPiece : 0;
        row += first == 0 ? 1 : 0;
      }
    });
  }

  static void ForEachRow(Rows rows, auto f) {
    Parallel(rows.count, 4 * (kLine + rows.length), [f](Index begin, Index end) {
      for (Index row = begin; row < end; ++row) f(row, CpuTeam());
    });
  }

  static void SumColumns(Columns all, auto value, auto store, auto*... arrays) {
    static constexpr Index kTile = 512;
    const Index tiles = DivideUp(all.columns, kTile);
    const Index cost = 2 * all.PartLength() * std::min(all.columns, kTile);
    Parallel(all.groups * all.parts * tiles, cost, [=](Index begin, Index end) {
      for (Index tile = begin; tile < end; ++tile) {
        const Index part = tile / tiles;
        const Index first = tile % tiles * kTile;
        const Index width = std::min(kTile, all.columns - first);
        const auto at = [=](Index row, Index i) {
          return value(part, row, first + i, arrays[row * all.columns + first + i]...);
        };
        Running<decltype(at(0, 0)), kTile> sums;
        Simd(width, [&](Index i) { sums.Set(i, {}); });
        Index row = all.Top(part);
        const Index bottom = row + all.Height(part);
        // Four rows at a time, as a narrow tile would wait for its sums' trip through memory.
        for (; row + 4 <= bottom; row += 4) {
          Simd(width, [&](Index i) {
            const auto upper = at(row, i) + at(row + 1, i);
            sums.Set(i, sums.Get(i) + (upper + (at(row + 2, i) + at(row + 3, i))));
          });
        }
        for (; row < bottom; ++row) {
          Simd(width, [&](Index i) { sums.Set(i, sums.Get(i) + at(row, i)); });
        }
        Simd(width, [&](Index i) { store(part, first + i, sums.Get(i)); });
      }
    });
  }

  static auto SumAll(Index n, auto f) { return CpuTeam::Sum(n, f); }

  static Words Bits(Random random, Index block) {
    const auto bits = cpu::RandomBits(random, static_cast<std::uint64_t>(block));
    return {{bits[0], bits[1], bits[2], bits[3]}};
  }

  static Index Advance(Index* count, unsigned* /*arrivals*/) { return ++*count; }

 private:
  static constexpr Index kTypicalCost = 8;

  // Shares out n elements by whole cache lines.
  static void InLines(Index n, Index cost, auto f) {
    Parallel(DivideUp(n, kLine), kLine * cost,
             [=](Index begin, Index end) { f(CpuCells{begin * kLine, std::min(n, end * kLine)}); });
  }
};

}  // namespace stepgraph::kernels

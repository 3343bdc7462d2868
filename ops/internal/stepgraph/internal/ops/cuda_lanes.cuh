#pragma once

#include <cstdint>
#include <type_traits>

#include "stepgraph/internal/ops/kernel.h"

// How CUDA threads share a run of elements: four neighbours each, which move as one 16-byte word.
namespace stepgraph::kernels {

template <typename Word>
STEPGRAPH_KERNEL bool IsAlignedFor(const auto*... addresses) {
  return (0 | ... | reinterpret_cast<std::uintptr_t>(addresses)) % alignof(Word) == 0;
}

// Unless `kAligned` promises it, each access looks whether its address allows a vector.
template <int kCount, bool kAligned = kCount == 1>
struct CudaLanes {
  STEPGRAPH_KERNEL static void Each(auto f) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) f(i);
  }

  template <typename T>
  STEPGRAPH_KERNEL static Pack<T, kCount> Repeat(T value) {
    Pack<T, kCount> pack;
    Each([&](int i) { pack[i] = value; });
    return pack;
  }

  template <typename T>
  STEPGRAPH_KERNEL Pack<T, kCount> Load(const T* row) const {
    Pack<T, kCount> pack;
    if (kAligned || IsAlignedFor<Pack<T, kCount>>(row + first)) {
      pack = *reinterpret_cast<const Pack<T, kCount>*>(row + first);
    } else {
      Each([&](int i) { pack[i] = row[first + i]; });
    }
    return pack;
  }

  template <typename T>
  STEPGRAPH_KERNEL void Store(T* row, const Pack<T, kCount>& pack) const {
    if (kAligned || IsAlignedFor<Pack<T, kCount>>(row + first)) {
      // The compiler splits some plain stores of a vector, and cannot split this one.
      if constexpr (sizeof pack == sizeof(uint4)) {
        __stwb(reinterpret_cast<uint4*>(row + first), __builtin_bit_cast(uint4, pack));
      } else {
        *reinterpret_cast<Pack<T, kCount>*>(row + first) = pack;
      }
    } else {
      Each([&](int i) { row[first + i] = pack[i]; });
    }
  }

  // All loads come before any store, so they are in flight together. The compiler drops the load of
  // an array that is only written.
  template <typename... Elements>
  STEPGRAPH_KERNEL void Map(auto f, Elements*... arrays) const {
    MapLoaded(f, Loaded<Elements>{arrays, Load(arrays)}...);
  }

  Index first;

 private:
  template <typename Element>
  struct Loaded {
    Element* row;
    Pack<std::remove_const_t<Element>, kCount> pack;
  };

  template <typename Element>
  STEPGRAPH_KERNEL void WriteBack(const Loaded<Element>& loaded) const {
    if constexpr (!std::is_const_v<Element>) Store(loaded.row, loaded.pack);
  }

  STEPGRAPH_KERNEL void MapLoaded(auto f, auto... loaded) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) f(first + i, loaded.pack[i]...);
    (WriteBack(loaded), ...);
  }
};

// The view that thread `lane` of `lanes` has of n elements.
struct CudaCells {
  STEPGRAPH_KERNEL void InPacks(auto f) const {
#pragma unroll 1
    for (Index i = 4 * lane; i + 4 <= n; i += 4 * lanes) f(CudaLanes<4>{i});
#pragma unroll 1
    for (Index i = n / 4 * 4 + lane; i < n; i += lanes) f(CudaLanes<1>{i});
  }

  STEPGRAPH_KERNEL void InWidePacks(auto f) const { InPacks(f); }

  // Rows of an odd length start anywhere, so the vectors begin at the first aligned element. Only
  // arrays that are out of step with each other go one element at a time. `kUnroll` vectors of each
  // array are in flight at once, if none is written.
  template <int kUnroll = 1, typename... Floats>
  STEPGRAPH_KERNEL void Map(auto f, Floats*... arrays) const {
    const auto bits = (0 | ... | reinterpret_cast<std::uintptr_t>(arrays));
    const Index head = Lesser(n, static_cast<Index>((0 - bits / sizeof(float)) % 4));
    const Index packed = IsAlignedFor<Pack<float, 4>>(arrays + head...) ? (n - head) / 4 * 4 : 0;
#pragma unroll kUnroll
    for (Index i = 4 * lane; i < packed; i += 4 * lanes) {
      CudaLanes<4, true>{head + i}.Map(f, arrays...);
    }
#pragma unroll 1
    for (Index i = lane; i < n - packed; i += lanes) {
      CudaLanes<1>{i < head ? i : i + packed}.Map(f, arrays...);
    }
  }

  // Other threads keep the memory busy, so there is nothing to prefetch.
  STEPGRAPH_KERNEL static void Expect(const float* /*row*/, Index /*ahead*/) {}

  Index n, lane, lanes;
};

}  // namespace stepgraph::kernels

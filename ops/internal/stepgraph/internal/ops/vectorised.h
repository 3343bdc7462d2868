#pragma once

#include <cstdint>
#include <type_traits>

// The CPU's loops are compiled for each width of vector, and the processor's widest is run.
namespace stepgraph::kernels {

enum class CpuCode : std::uint8_t {
  kReference,  // Every kernel's Run, and no body that is tuned for the CPU.
  kPlain,
  kAvx2,
  kAvx512,
};

CpuCode BestCpuCode();
// For tests: kernels that run from now on use nothing beyond `most`.
void LimitCpuCode(CpuCode most);

// How many floats a vector holds.
template <int kFloats>
using VectorWidth = std::integral_constant<int, kFloats>;

#ifdef __x86_64__
// Each copies the function, whose captures can then live in registers.
template <typename F>
__attribute__((target("avx2,fma"), flatten)) void RunWithAvx2(const F& f) {
  const F copy = f;
  copy(VectorWidth<8>());
}

template <typename F>
__attribute__((target("avx2,fma,avx512f,avx512bw,avx512dq,avx512vl"), flatten)) void RunWithAvx512(
    const F& f) {
  const F copy = f;
  copy(VectorWidth<16>());
}
#endif

// Calls f(width), with all that it calls inlined and compiled for that width.
template <typename F>
void Vectorised(const F& f) {
#ifdef __x86_64__
  const CpuCode code = BestCpuCode();
  if (code == CpuCode::kAvx512) return RunWithAvx512(f);
  if (code == CpuCode::kAvx2) return RunWithAvx2(f);
#endif
  f(VectorWidth<4>());
}

}  // namespace stepgraph::kernels

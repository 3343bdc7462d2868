// cpu::RandomBits for many blocks at once, one in each lane of a vector.

#include "kernels/random.h"

#include <algorithm>
#include <array>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "stepgraph/internal/ops/cpu_threads.h"
#include "vectors.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): a template's argument would lose the vector's attribute.
namespace stepgraph::kernels {
namespace {

constexpr Index kDrawnAtOnce = 128;

void MultiplyLowerHalves(auto& words, std::uint32_t by) { words = (words & 0xFFFFFFFF) * by; }

// The compiler makes several instructions of that, where x86 has one.
#ifdef __x86_64__
__attribute__((target("avx2"))) void MultiplyLowerHalves(Vector<std::uint64_t, 4>& words,
                                                         std::uint32_t by) {
  StoreVector(&words, _mm256_mul_epu32(__m256i(words), _mm256_set1_epi64x(by)));
}
__attribute__((target("avx512f"))) void MultiplyLowerHalves(Vector<std::uint64_t, 8>& words,
                                                            std::uint32_t by) {
  StoreVector(&words, _mm512_maskz_mul_epu32(0xFF, __m512i(words), _mm512_set1_epi64(by)));
}
#endif

// Each word has 64 bits to itself, where its products fit. Only its lower half counts. Several
// vectors go side by side, since a round must wait for the multiplications of the one before.
template <int kLanes, int kSideBySide>
void PhiloxVectors(std::uint32_t* out, Random::Input input) {
  using Wide = Vector<std::uint64_t, kLanes>;
  constexpr std::uint64_t kLow = 0xFFFFFFFF;
  Wide step{};
  step += input.counter_high;
  Wide words[kSideBySide][4]{};
  Unrolled<kSideBySide>([&](auto i) {
    Wide counter{};
    Unrolled<kLanes>([&](auto lane) { counter[int{lane}] = i * kLanes + lane; });
    counter += input.counter_low;
    words[i][0] = counter;
    words[i][1] = counter >> 32;
    words[i][2] = step;
    words[i][3] = step >> 32;
  });
  for (std::uint64_t round = 0; round < 10; ++round) {
    Unrolled<kSideBySide>([&](auto i) {
      Wide first = words[i][0];
      Wide second = words[i][2];
      MultiplyLowerHalves(first, 0xD2511F53);
      MultiplyLowerHalves(second, 0xCD9E8D57);
      words[i][0] = (second >> 32) ^ words[i][1] ^ (input.key + round * 0x9E3779B9);
      words[i][1] = second;
      words[i][2] = (first >> 32) ^ words[i][3] ^ ((input.key >> 32) + round * 0xBB67AE85);
      words[i][3] = first;
    });
  }
  Unrolled<kSideBySide>([&](auto i) {
    const Wide front = (words[i][0] & kLow) | words[i][1] << 32;
    const Wide back = (words[i][2] & kLow) | words[i][3] << 32;
    StoreVector(out + 4 * kLanes * i, Interleave<0>(front, back));
    StoreVector(out + 4 * kLanes * i + 2 * kLanes, Interleave<kLanes / 2>(front, back));
  });
}

// Calls f(first element, count, their random words) until all n are done.
void ForDraws(Index n, Index cost, Random random, auto f) {
  SplitAmongThreads(DivideUp(n, kDrawnAtOnce), cost * kDrawnAtOnce, [&](Index begin, Index end) {
    Vectorised([=](auto width) {
      constexpr int kSideBySide = width == 16 ? 4 : 2;  // As many as the registers hold.
      alignas(64) std::array<std::uint32_t, kDrawnAtOnce> words;
      for (Index first = begin * kDrawnAtOnce; first < end * kDrawnAtOnce; first += kDrawnAtOnce) {
        for (Index i = 0; i < kDrawnAtOnce; i += 2 * kSideBySide * width) {
          PhiloxVectors<width / 2, kSideBySide>(
              &words[i], random.ForBlock(static_cast<std::uint64_t>(first + i) / 4));
        }
        f(first, std::min(kDrawnAtOnce, n - first), words.data());
      }
    });
  });
}

}  // namespace

void Draw::OnCpu(float* y, Index n, float offset, float scale, bool normal,
                 const RandomPosition* position, std::uint64_t op) {
  ForDraws(n, normal ? 128 : 4, {position, op},
           [=](Index first, Index count, const std::uint32_t* words) {
             if (!normal) {
               return Simd(
                   count, [=](Index i) { y[first + i] = offset + scale * UnitInterval(words[i]); });
             }
             // The vector forms of log, sin and cos would round to other bits.
             alignas(64) std::array<float, kDrawnAtOnce> logs;
             alignas(64) std::array<float, kDrawnAtOnce> turns;
             for (Index i = 0; i < count; i += 2) {
               logs[i] = logs[i + 1] = logf(1 - UnitInterval(words[i]));
               const float angle = 2 * UnitInterval(words[i + 1]);
               turns[i] = CosPi(angle);
               turns[i + 1] = SinPi(angle);
             }
             Simd(count, [&](Index i) {
               y[first + i] = offset + scale * (sqrtf(-2 * logs[i]) * turns[i]);
             });
           });
}

void Dropout::OnCpu(float* y, const float* x, Index n, float probability,
                    const RandomPosition* position, std::uint64_t op) {
  const float scale = probability < 1 ? 1 / (1 - probability) : 0;
  ForDraws(n, 4, {position, op}, [=](Index first, Index count, const std::uint32_t* words) {
    CpuCells{0, count}.Expect(x + first, 4 * kDrawnAtOnce);
    CpuCells{0, count}.Expect(y + first, 4 * kDrawnAtOnce);
    Simd(count, [=](Index i) {
      y[first + i] = x[first + i] * (UnitInterval(words[i]) >= probability ? scale : 0);
    });
  });
}

}  // namespace stepgraph::kernels
// NOLINTEND(modernize-avoid-c-arrays)

// Needs no GPU: cuRAND's host generator runs without a driver.

#include <curand.h>

#include "stepgraph/engine/cpu.h"
#include "testing.h"

namespace stepgraph {
namespace {

TEST(Philox, OurIntegersAreCurands) {
  // The host generator interleaves 65,536 subsequences, which are our steps.
  constexpr std::uint64_t kSubsequences = 65536;
  for (const std::uint64_t seed : {0ULL, 0x123456789ABCDEF0ULL}) {
    curandGenerator_t generator = nullptr;
    ASSERT_EQ(curandCreateGeneratorHost(&generator, CURAND_RNG_PSEUDO_PHILOX4_32_10),
              CURAND_STATUS_SUCCESS);
    ASSERT_EQ(curandSetPseudoRandomGeneratorSeed(generator, seed), CURAND_STATUS_SUCCESS);
    std::vector<std::array<std::uint32_t, 4>> blocks(3 * kSubsequences);
    ASSERT_EQ(curandGenerate(generator, blocks.front().data(), 4 * blocks.size()),
              CURAND_STATUS_SUCCESS);
    curandDestroyGenerator(generator);
    for (std::uint64_t i = 0; i < blocks.size(); ++i) {
      const RandomPosition position{seed, i % kSubsequences};
      ASSERT_EQ(cpu::RandomBits({&position, 0}, i / kSubsequences), blocks[i]) << i;
    }
  }
}

}  // namespace
}  // namespace stepgraph

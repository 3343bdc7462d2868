#include "stepgraph/internal/ops/thread_pool.h"

#include <limits>
#include <random>
#include <thread>

#include "stepgraph/engine/cpu.h"
#include "stepgraph/internal/ops/gemm.h"
#include "stepgraph/ops/runtime.h"
#include "testing.h"

namespace stepgraph {
namespace {

using kernels::RunShares;

TEST(ThreadPool, EachShareRunsOnceWhateverElseIsRunning) {
  const auto caller = [] {
    for (int job = 0; job < 500; ++job) {
      const std::int64_t shares = 1 + job % 7;
      std::vector<int> runs(2 * shares);
      RunShares(shares, [&](std::int64_t i) {
        RunShares(2, [&](std::int64_t inner) { ++runs[2 * i + inner]; });
      });
      ASSERT_THAT(runs, Each(1));
    }
  };
  const std::jthread other(caller);
  caller();
}

TEST(ThreadPool, AFailureReachesTheCallerAndNotTheNextJob) {
  EXPECT_THROW(RunShares(4,
                         [](std::int64_t i) {
                           if (i > 1) throw std::range_error("share");
                         }),
               std::range_error);
  EXPECT_NO_THROW(RunShares(4, [](std::int64_t /*i*/) {}));
}

TEST(ThreadPool, OnlySharesFlushSubnormals) {
  const volatile float tiny = std::numeric_limits<float>::min();
  std::vector<float> halves(3, 1);
  RunShares(3, [&](std::int64_t i) { halves[i] = tiny / 2; });
  EXPECT_THAT(halves, Each(0));
  EXPECT_GT(tiny / 2, 0);
}

// Small integers, so that every order of summing gives the same.
TEST(ThreadPool, ProductsAreRightHoweverTheyAreCut) {
  const int limit = CpuThreadLimit();
  std::mt19937 random(1);
  const auto pick = [&](std::vector<std::int64_t> choices) {
    return choices[random() % choices.size()];
  };
  const auto numbers = [&](std::int64_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = static_cast<float>(random() % 7) - 3;
    return values;
  };
  for (int trial = 0; trial < 60; ++trial) {
    SetCpuThreads(static_cast<int>(pick({2, 3, 4, 6})));
    Gemm g{.m = pick({1, 3, 8, 130, 301}),
           .n = pick({1, 8, 17, 200}),
           .k = pick({1, 2, 90, 300}),
           .add = trial % 2 == 0,
           .relu = trial % 3 == 0,
           .batches = pick({1, 1, 2})};
    const std::vector<float> a = numbers(g.batches * g.m * g.k);
    const std::vector<float> b = numbers(g.batches * g.k * g.n);
    const std::vector<float> bias = numbers(g.n);
    std::vector<float> c = numbers(g.batches * g.m * g.n);
    std::vector<float> expected = c;
    g.a = {a.data(), random() % 2 == 0};
    g.b = {b.data(), random() % 2 == 0};
    g.bias = bias.data();
    g.c = c.data();
    for (std::int64_t at = 0; at < std::ssize(c); ++at) {
      const auto [batch, i, j] = std::tuple(at / g.n / g.m, at / g.n % g.m, at % g.n);
      float sum = bias[j] + (g.add ? c[at] : 0);
      for (std::int64_t l = 0; l < g.k; ++l) {
        sum += g.a.data[batch * g.m * g.k + (g.a.transposed ? l * g.m + i : i * g.k + l)] *
               g.b.data[batch * g.k * g.n + (g.b.transposed ? j * g.k + l : l * g.n + j)];
      }
      expected[at] = g.relu ? std::max(sum, 0.F) : sum;
    }
    Multiply(cpu::Open(), g);
    EXPECT_TRUE(c == expected) << trial;
  }
  SetCpuThreads(limit);
}

}  // namespace
}  // namespace stepgraph

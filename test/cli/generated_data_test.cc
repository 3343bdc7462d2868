#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <span>

#include "stepgraph/internal/cli/provider.h"

namespace stepgraph::cli {
namespace {

TEST(GeneratedTargets, VaryWithinAnyRange) {
  constexpr double kHuge = std::numeric_limits<float>::max();
  for (const auto& [least, most] :
       {std::pair(2.0, 5.0), {-5, -2}, {1, 2}, {-1, 0}, {1e9, kHuge}, {-kHuge, kHuge}}) {
    const auto provider = Provider::Generating(1, 8);
    provider->Targets("y", least, most);
    const ArrayView& targets = provider->dataset.train.columns.at(0).array.view;
    const auto [low, high] = std::ranges::minmax(
        std::span(static_cast<const float*>(targets.data), targets.bytes() / sizeof(float)));
    EXPECT_GE(low, least);
    EXPECT_LE(high, most);
    EXPECT_GT(high - low, 0.9) << least << " to " << most;
  }
}

}  // namespace
}  // namespace stepgraph::cli

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}

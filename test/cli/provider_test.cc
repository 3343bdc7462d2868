#include "stepgraph/internal/cli/provider.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <limits>
#include <span>

#include "stepgraph/engine/cpu.h"
#include "stepgraph/ops/safetensors.h"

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

TEST(Tokens, AWorkloadThatAsksForLabelsByNameGetsThemUnshifted) {
  const std::vector<std::int64_t> tokens = {1, 2, 3};
  const ArrayView row = HostArray(tokens.data(), {1, 3});
  const std::string path = testing::TempDir() + "stepgraph-tokens-" + std::to_string(getpid());
  SaveSafetensors(path, State().Add("input_ids", row).Add("labels", row), cpu::Open());
  const auto length = [&](const char* inputs, const char* targets) {
    const auto provider = Provider::FromFile(path, "auto");
    provider->Tokens(inputs, targets, 4, 3);
    return provider->dataset.train.columns.back().Of(0).length;
  };
  EXPECT_EQ(length("x", "y"), 2);
  EXPECT_EQ(length("input_ids", "labels"), 3);
  unlink(path.c_str());
}

}  // namespace
}  // namespace stepgraph::cli

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}

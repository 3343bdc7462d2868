#include <sys/stat.h>
#include <unistd.h>

#include <cmath>

#include "stepgraph/engine/shape.h"
#include "stepgraph/internal/elements.h"
#include "stepgraph/internal/files.h"
#include "stepgraph/internal/text.h"
#include "testing.h"

namespace stepgraph::internal {
namespace {

TEST(Shape, CountsAndRefuses) {
  EXPECT_EQ(Shape{}.elements(), 1);
  EXPECT_EQ((Shape{2, 0, 3}).elements(), 0);
  EXPECT_EQ((Shape{2, 3}).With(-1, 5).ToString(), "[2, 5]");
  EXPECT_THAT(Refusal([] { Shape{-1}; }), HasSubstr("-1"));
  EXPECT_THAT(Refusal([] { Shape{1LL << 40, 1LL << 40}; }), Not(IsEmpty()));
  EXPECT_THAT(Refusal([] { Shape{2}[1]; }), HasSubstr("axis"));
}

TEST(Elements, HalfPrecisionIsReadExactly) {
  const std::vector<std::uint16_t> halves = {0x3C00, 0xC100, 0x0001, 0x7BFF, 0x7C00, 0x7E00};
  const auto at = [&](std::size_t i) { return ElementAt(halves.data(), DType::kFloat16, i); };
  EXPECT_THAT((std::vector{at(0), at(1), at(2), at(3), at(4)}),
              ElementsAre(1, -2.5, 0x1p-24, 65504, INFINITY));
  EXPECT_TRUE(std::isnan(at(5)));
  EXPECT_EQ(ElementAt(halves.data(), DType::kBFloat16, 1), -8);
}

TEST(Elements, EveryHalfHasItsIeeeValue) {
  for (int pattern = 0; pattern < 65536; ++pattern) {
    const auto bits = static_cast<std::uint16_t>(pattern);
    const double value = ElementAt(&bits, DType::kFloat16, 0);
    const int exponent = pattern / 1024 % 32;
    const int fraction = pattern % 1024;
    ASSERT_EQ(std::signbit(value), pattern >= 0x8000) << pattern;
    if (exponent == 31) {
      ASSERT_TRUE(fraction == 0 ? std::isinf(value) : std::isnan(value)) << pattern;
    } else {
      const double significand = (exponent == 0 ? 0 : 1) + fraction / 1024.0;
      ASSERT_EQ(std::abs(value), std::ldexp(significand, (exponent == 0 ? 1 : exponent) - 15))
          << pattern;
    }
  }
}

TEST(Text, DurationsHaveThreeDigits) {
  EXPECT_THAT((std::vector{DurationText(0.5), DurationText(12.34), DurationText(999.7),
                           DurationText(2e4), DurationText(4e9), DurationText(NAN)}),
              ElementsAre("0.50 µs", "12.3 µs", "1.00 ms", "20.0 ms", "4000 s", "-"));
  EXPECT_EQ(Printable("a\n\x1b[2Jé"), "a\\x0a\\x1b[2Jé");
}

TEST(OutputFile, ReplacesAllOrNothing) {
  const ScratchFolder folder;
  chmod(folder.Write("a", "old").c_str(), 0600);
  std::filesystem::create_symlink(folder / "a", folder / "link");
  OutputFile(folder / "link").Write("abandoned");
  EXPECT_EQ(folder.Read("a"), "old");
  OutputFile file(folder / "link");
  file.Write("new");
  EXPECT_EQ(folder.Read("a"), "old");
  file.Commit();
  EXPECT_EQ(folder.Read("a"), "new");
  EXPECT_THAT(folder.List(), ElementsAre("a", "link"));
  EXPECT_EQ(std::filesystem::status(folder / "a").permissions(),
            static_cast<std::filesystem::perms>(0600));
  EXPECT_THAT(ErrorOf(ErrorCode::kIo, [&] { OutputFile(folder / "no/such"); }),
              HasSubstr("No such file"));
}

// Containers that share a folder often have equal process ids, so no draft's name may rest on one.
TEST(OutputFile, LeavesAloneTheDraftsOfAProcessWithTheSameId) {
  const ScratchFolder folder;
  std::vector<std::string> theirs;
  for (int i = 1; i <= 1000; ++i) {
    theirs.push_back(".stepgraph-" + std::to_string(getpid()) + "-" + std::to_string(i) + ".part");
    folder.Write(theirs.back(), "theirs");
  }
  OutputFile file(folder / "a");
  file.Write("ours");
  file.Commit();
  EXPECT_EQ(folder.Read("a"), "ours");
  ASSERT_EQ(folder.List().size(), theirs.size() + 1);
  for (const std::string& name : theirs) ASSERT_EQ(folder.Read(name), "theirs") << name;
}

TEST(OutputFile, ANewFileFollowsTheUmaskAndAReplacedOneKeepsItsMode) {
  const ScratchFolder folder;
  const auto mode_after_writing = [&](const std::string& name, mode_t mask) {
    const mode_t before = umask(mask);
    OutputFile(folder / name).Commit();
    EXPECT_EQ(umask(before), mask);
    return static_cast<int>(std::filesystem::status(folder / name).permissions());
  };
  EXPECT_EQ(mode_after_writing("a", 0), 0666);
  EXPECT_EQ(mode_after_writing("b", 0027), 0640);
  EXPECT_EQ(mode_after_writing("a", 0077), 0666);
  EXPECT_EQ(mode_after_writing("b", 0), 0640);
}

}  // namespace
}  // namespace stepgraph::internal

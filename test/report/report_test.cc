#include <nlohmann/json.hpp>

#include <cmath>
#include <sstream>

#include "stepgraph/internal/ledger_writer.h"
#include "stepgraph/report/export.h"
#include "testing.h"

namespace stepgraph {
namespace {

class Report : public ::testing::Test {
 protected:
  void Post(int steps, StepMode mode, std::initializer_list<std::pair<Phase, double>> times,
            std::string_view name = "batch") {
    internal::Key key;
    key.Add({name, 8});
    StepRecord record{.mode = mode};
    for (const auto& [phase, us] : times) record.us[phase] = us;
    const auto account = writer.Open(key);
    if (mode == StepMode::kCapture) writer.CountCapture(*account, 3);
    for (int i = 0; i < steps; ++i) writer.Post(*account, record);
  }
  KeySummary Key() const { return Summarize(writer.ledger()).keys.front(); }

  internal::LedgerWriter writer{{.name = "a device"}, {}};
};

TEST_F(Report, FewStepsGetNoVerdict) {
  Post(7, StepMode::kReplay, {{Phase::kExecute, 100}});
  EXPECT_EQ(Key().verdict, Verdict::kUnknown);
  Post(1, StepMode::kReplay, {{Phase::kExecute, 100}});
  EXPECT_EQ(Key().verdict, Verdict::kDeviceBound);
}

TEST_F(Report, BreakEvenNeedsWarmEagerSteps) {
  Post(1, StepMode::kWarmup, {{Phase::kWarmup, 9000}, {Phase::kExecute, 9000}});
  Post(1, StepMode::kCapture, {{Phase::kCapture, 1000}, {Phase::kExecute, 20}});
  Post(10, StepMode::kReplay, {{Phase::kExecute, 20}});
  EXPECT_EQ(Key().break_even, std::nullopt);
  Post(3, StepMode::kEager, {{Phase::kExecute, 120}});
  EXPECT_EQ(Key().break_even, 10);
  Post(4, StepMode::kEager, {{Phase::kExecute, 19}});
  EXPECT_EQ(Key().break_even, INFINITY);
}

TEST_F(Report, ALongRunOfAGraphThatWasComparedOnceIsPointedOut) {
  Post(1, StepMode::kCapture, {});
  Post(50, StepMode::kReplay, {});
  EXPECT_THAT(Summarize(writer.ledger()).notes, IsEmpty());
  Post(50, StepMode::kReplay, {});
  EXPECT_THAT(Summarize(writer.ledger()).notes,
              ElementsAre(HasSubstr("ran 101 times, and was compared with the code only once")));

  writer = internal::LedgerWriter({}, {.audit = Audit::kRecurring});
  Post(1, StepMode::kCapture, {});
  Post(1000, StepMode::kReplay, {});
  EXPECT_THAT(Summarize(writer.ledger()).notes, IsEmpty());
}

TEST_F(Report, UsersTextStaysTextAndWhatWasNotMeasuredIsNull) {
  Post(9, StepMode::kReplay, {{Phase::kDispatch, 2}, {Phase::kExecute, NAN}}, "a\"\n\x1b\xFF");
  const Summary summary = Summarize(writer.ledger());
  const auto json = nlohmann::json::parse(ToJson(summary, {.metrics = {{"test_accuracy", 0.5}}}));
  EXPECT_EQ(json["schema"], 1);
  EXPECT_EQ(json["metrics"]["test_accuracy"], 0.5);
  const auto& shape = json["shapes"][0];
  EXPECT_EQ(shape["key"], "a\"\n\x1b\uFFFD=8");
  EXPECT_EQ(shape["dispatch_us"]["p95"], 2);
  EXPECT_TRUE(shape["execute_us"]["median"].is_null());
  std::ostringstream text;
  text << summary;
  EXPECT_THAT(text.str(), AllOf(HasSubstr("\\x0a\\x1b"), HasSubstr("the device was not timed")));
}

TEST(Csv, ARowHasAValueForEachColumnAndNineDigitsOfLoss) {
  const std::string row = CsvRow({.step = 3, .batch = 96, .mode = StepMode::kAudit}, 1.F / 3);
  EXPECT_THAT(row, ::testing::StartsWith("3,96,audit,0.333333343,"));
  EXPECT_EQ(std::ranges::count(row, ','), std::ranges::count(CsvHeader(), ','));
}

}  // namespace
}  // namespace stepgraph

// The diagnosis, the comparison and the bucket advice, on ledgers with planted causes.

#include <nlohmann/json.hpp>

#include <cmath>
#include <random>

#include "stepgraph/internal/buckets.h"
#include "stepgraph/internal/ledger_writer.h"
#include "stepgraph/internal/sweep.h"
#include "stepgraph/report/saved.h"
#include "testing.h"

namespace stepgraph {
namespace {

using Json = nlohmann::json;
using Curve = std::function<double(double)>;

// A factor near 1, and now and then far above it, as on a shared machine.
class Noise {
 public:
  explicit Noise(unsigned seed) : random_(seed) {}
  double Gentle(double deviation) { return std::exp(deviation * normal_(random_)); }
  double operator()(double deviation) { return Gentle(deviation) * (random_() % 30 == 0 ? 3 : 1); }

 private:
  std::mt19937 random_;
  std::normal_distribution<> normal_;
};

Sweep Planted(const std::string& parameter, const std::vector<double>& values, const Curve& execute,
              const Curve& capture, unsigned seed, double deviation = 0.04) {
  Noise noise(seed);
  Sweep sweep{.parameter = parameter};
  for (const double value : values) {
    SweepPoint& point = sweep.points.emplace_back(SweepPoint{.value = value});
    for (int round = 0; round < 12; ++round) {
      const double step = execute(value) * noise(deviation);
      for (const auto& [name, us] : {std::pair("execute", step),
                                     {"step", step},
                                     {"sample", step / value},
                                     {"eager_step", (execute(value) + 300) * noise(deviation)},
                                     {"capture", capture(value) * noise(0.1)},
                                     {"audit", 100},
                                     {"dispatch", 2 * noise(0.3)}}) {
        point.rounds[name].push_back(us);
      }
    }
  }
  return sweep;
}

std::string Diagnosis(const Sweep& sweep) { return Json::parse(ToJson(sweep))["diagnosis"].dump(); }

const std::vector<double> kBatches = {8, 16, 32, 64, 128, 256, 512};
double Flat(double /*value*/) { return 400; }
double Smooth(double batch) { return 200 + 10 * batch; }

TEST(Diagnosis, NamesACliffWithItsPhaseAndWhatChanged) {
  for (unsigned seed = 0; seed < 10; ++seed) {
    Sweep sweep = Planted(
        "batch", kBatches, [](double n) { return Smooth(n) * (n > 64 ? 2.2 : 1); }, Flat, seed);
    for (SweepPoint& point : sweep.points) {
      point.stats.kernels[point.value > 64 ? "SlowGemm" : "Gemm"] = 2;
    }
    EXPECT_THAT(Diagnosis(sweep),
                AllOf(HasSubstr("cliff in execute between batch 64 and 128"),
                      HasSubstr("2 more SlowGemm"), Not(HasSubstr("cliff in capture"))));
    EXPECT_THAT(
        Diagnosis(Planted(
            "batch", kBatches, Smooth, [](double n) { return n > 128 ? 2000 : 400; }, seed)),
        AllOf(HasSubstr("cliff in capture between batch 128 and 256"),
              Not(HasSubstr("cliff in execute"))));
  }
}

TEST(Diagnosis, NamesAQuadraticAndCallsItNoCliff) {
  for (unsigned seed = 0; seed < 10; ++seed) {
    EXPECT_THAT(
        Diagnosis(Planted(
            "layers", {500, 1000, 2000, 3000}, Smooth, [](double n) { return n * n / 100; }, seed)),
        AllOf(HasSubstr("capture grows quadratically"), HasSubstr("execute grows linearly"),
              Not(HasSubstr("cliff"))));
  }
}

TEST(Diagnosis, LeavesASmoothCurveAlone) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    EXPECT_THAT(Diagnosis(Planted("batch", kBatches, Smooth, Flat, seed)),
                AllOf(Not(HasSubstr("cliff")), Not(HasSubstr("quadratic")),
                      HasSubstr("capture does not grow"), HasSubstr("best batch size")));
  }
}

TEST(Diagnosis, SaysWhereNoiseMakesItUnsure) {
  EXPECT_THAT(Diagnosis(Planted("batch", {8, 16}, Smooth, Flat, 1, 0.5)),
              HasSubstr("unsure at batch 8, 16"));
  EXPECT_THAT(Diagnosis(Planted("batch", {8, 16}, Smooth, Flat, 1, 0.01)),
              Not(HasSubstr("unsure")));
}

TEST(Diagnosis, BreakEvenIsCaptureAndAuditOverTheSaving) {
  const Json points = Json::parse(ToJson(Planted("batch", {8, 1e6}, Smooth, Flat, 1)))["points"];
  EXPECT_EQ(points[0]["break_even"], 2);
  EXPECT_EQ(points[1]["break_even"], "never");
}

struct Costs {
  double warmup = 3000;
  double capture = 800;
  double execute = 500;
};

void PostSteps(internal::LedgerWriter& writer, std::int64_t batch, int steps, const Costs& costs,
               Noise& noise) {
  internal::Key key;
  key.Add({"batch", batch});
  key.batch = batch;
  const auto account = writer.Open(key);
  // The machine's speed differs between runs, and wanders within one.
  const double of_run = noise.Gentle(0.01);
  double of_spell = 1;
  for (int i = 0; i < steps; ++i) {
    if (i % 50 == 0) of_spell = noise.Gentle(0.01);
    StepRecord record{.key_id = account->id,
                      .mode = i > 1 ? StepMode::kReplay : StepMode{static_cast<std::uint8_t>(i)}};
    if (i == 0) record.us[Phase::kWarmup] = costs.warmup * noise.Gentle(0.15);
    if (i == 1) {
      record.us[Phase::kCapture] = costs.capture * noise.Gentle(0.15);
      writer.CountCapture(*account, 3);
    }
    record.us[Phase::kDispatch] = 3 * noise(0.3);
    record.us[Phase::kExecute] = costs.execute * of_run * of_spell * noise(0.05);
    writer.Post(*account, record);
  }
}

SavedReport RunOf(const Costs& costs, unsigned seed) {
  internal::LedgerWriter writer({.name = "a device"}, {});
  Noise noise(seed);
  PostSteps(writer, 8, 350, costs, noise);
  return {"a run", ToJson(Summarize(writer.ledger()))};
}

// In how many of 40 seeded trials the phase is called slower.
int TimesSlower(const Costs& after, const std::string& phase) {
  int found = 0;
  for (unsigned trial = 0; trial < 40; ++trial) {
    const Comparison result = Compare(RunOf({}, trial), RunOf(after, 1000 + trial));
    found +=
        result.regressed &&
                ::testing::Value(result.text, ::testing::ContainsRegex(phase + "[^\n]*slower\n"))
            ? 1
            : 0;
  }
  return found;
}

TEST(Compare, FindsATenthMoreExecution) { EXPECT_GE(TimesSlower({.execute = 550}, "execute"), 36); }
TEST(Compare, FindsAFivefoldCapture) { EXPECT_GE(TimesSlower({.capture = 4000}, "capture"), 36); }
TEST(Compare, FindsAFivefoldWarmup) { EXPECT_GE(TimesSlower({.warmup = 15000}, "warmup"), 36); }
TEST(Compare, RarelyBlamesTheSameThing) { EXPECT_LE(TimesSlower({}, " "), 1); }

TEST(Compare, FasterIsNoRegression) {
  const Comparison result = Compare(RunOf({}, 1), RunOf({.execute = 300}, 2));
  EXPECT_FALSE(result.regressed);
  EXPECT_THAT(result.text, HasSubstr("faster"));
}

std::optional<BucketAdvice> AdviceFor(std::initializer_list<std::pair<int, int>> sizes_and_steps,
                                      int most) {
  internal::LedgerWriter writer({}, {});
  Noise noise(1);
  for (const auto& [size, steps] : sizes_and_steps) {
    PostSteps(writer, size, steps, {.execute = 10.0 * size}, noise);
  }
  return AdviseBuckets(Summarize(writer.ledger()), most);
}

TEST(Buckets, GoWhereTheStepsAre) {
  const auto advice =
      AdviceFor({{10, 20}, {11, 20}, {12, 20}, {50, 3}, {98, 10}, {99, 10}, {100, 10}}, 2);
  ASSERT_TRUE(advice);
  EXPECT_THAT(advice->buckets, ElementsAre(12, 100));
  // Two set-ups of 3.8 ms, 60 steps of 120 µs and 33 of 1 ms.
  EXPECT_NEAR(advice->predicted_us, 47800, 4000);
  EXPECT_GT(advice->measured_us, advice->predicted_us);
}

TEST(Buckets, OneSizeNeedsNone) { EXPECT_FALSE(AdviceFor({{10, 20}}, 2)); }

}  // namespace
}  // namespace stepgraph

// The diagnosis and the bucket advice, on ledgers with planted causes.

#include <nlohmann/json.hpp>

#include <cmath>

#include "planted_runs.h"
#include "stepgraph/internal/buckets.h"
#include "stepgraph/internal/sweep.h"
#include "testing.h"

namespace stepgraph {
namespace {

using Json = nlohmann::json;
using Curve = std::function<double(double)>;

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

TEST(Diagnosis, FindsACliffOnAFlatCurve) {
  for (unsigned seed = 0; seed < 10; ++seed) {
    const auto jump = [&](const std::vector<double>& batches, double at, double factor) {
      return Diagnosis(Planted(
          "batch", batches, [=](double n) { return n >= at ? 60 * factor : 60; }, Flat, seed,
          0.01));
    };
    EXPECT_THAT(jump({4, 8, 16, 32, 64}, 32, 2.5),
                AllOf(HasSubstr("is a cliff in execute between batch 16 and 32"),
                      HasSubstr("execute does not grow with batch, apart from the cliff")));
    EXPECT_THAT(jump({2, 8, 64}, 64, 8), AllOf(HasSubstr("is a cliff in execute between batch 8"),
                                               HasSubstr("where linear growth sets in")));
  }
}

TEST(Diagnosis, ADeviceThatFillsUpIsNoCliff) {
  const auto knee = [](double n) { return std::max(400.0, 8 * n); };
  for (unsigned seed = 0; seed < 10; ++seed) {
    EXPECT_THAT(Diagnosis(Planted("batch", kBatches, knee, Flat, seed)),
                AllOf(Not(HasSubstr("cliff")), Not(HasSubstr("out of line"))));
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

TEST(Diagnosis, OneSlowValueIsNoCliffAndLeavesTheGrowthAlone) {
  for (unsigned seed = 0; seed < 10; ++seed) {
    const auto with_spike = [&](const Curve& curve) {
      const auto spiked = [&](double n) { return curve(n) * (n == 8 ? 2 : 1); };
      return Diagnosis(Planted("n", {2, 4, 8, 16, 32}, spiked, Flat, seed, 0.01));
    };
    EXPECT_THAT(
        with_spike([](double n) { return 20 * n * n; }),
        AllOf(::testing::ContainsRegex("execute is out of line at n 8: it takes 2.5. ms.* 1.2. ms"),
              HasSubstr("execute grows quadratically"), Not(HasSubstr("cliff"))));
    EXPECT_THAT(with_spike(Flat),
                AllOf(HasSubstr("execute is out of line at n 8"),
                      HasSubstr("execute does not grow"), Not(HasSubstr("cliff"))));
  }
}

TEST(Diagnosis, ATimeThatDoublesOverAWideRangeGrows) {
  const auto slowly = [](double n) { return 2000 * std::pow(n, 0.11); };
  EXPECT_THAT(Diagnosis(Planted("n", {2, 64, 1024}, slowly, Flat, 1, 0.01)),
              AllOf(HasSubstr("execute grows less than linearly with n: exponent 0.11"),
                    HasSubstr("capture does not grow")));
}

TEST(Diagnosis, FindsASlowOrFastValueAnywhereWithinAnyPower) {
  for (const auto& [power, growth] :
       {std::pair(0, "does not grow"), {1, "grows linearly"}, {2, "grows quadratically"}}) {
    for (const int at : {4, 8, 16}) {
      for (const double factor : {0.5, 2.0}) {
        const auto curve = [&, power = power](double n) {
          return 100 * std::pow(n, power) * (n == at ? factor : 1);
        };
        EXPECT_THAT(Diagnosis(Planted("n", {2, 4, 8, 16, 32}, curve, Flat, 1, 0.01)),
                    AllOf(HasSubstr("execute is out of line at n " + std::to_string(at)),
                          HasSubstr(std::string("execute ") + growth), Not(HasSubstr("cliff"))));
      }
    }
  }
}

TEST(Diagnosis, SaysThatATimeFallsAndWritesValuesAsTheTableDoes) {
  const auto shared_out = [](double workers) { return 8000 / workers; };
  EXPECT_THAT(Diagnosis(Planted("workers", {1, 2, 4, 8}, shared_out, Flat, 1, 0.001)),
              HasSubstr("execute falls with workers: exponent -1.00 from 2 to 8.\""));
  const auto nearly_flat = [](double n) { return 1000 - n / 1e6; };
  EXPECT_THAT(Diagnosis(Planted("n", {1 << 20, 1 << 21}, nearly_flat, Flat, 1, 1e-5)),
              HasSubstr("execute does not grow with n: exponent 0.00 from 1048576 to 2097152."));
}

TEST(Diagnosis, LeavesASmoothCurveAlone) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    EXPECT_THAT(
        Diagnosis(Planted("batch", kBatches, Smooth, Flat, seed)),
        AllOf(Not(HasSubstr("cliff")), Not(HasSubstr("quadratic")), Not(HasSubstr("out of line")),
              HasSubstr("capture does not grow"), HasSubstr("best batch size")));
  }
}

TEST(Diagnosis, SaysWhereNoiseMakesItUnsure) {
  EXPECT_THAT(Diagnosis(Planted("batch", {8, 16}, Smooth, Flat, 1, 0.5)),
              HasSubstr("unsure at batch 8, 16"));
  EXPECT_THAT(Diagnosis(Planted("batch", {8, 16}, Smooth, Flat, 1, 0.01)),
              Not(HasSubstr("unsure")));
}

TEST(Diagnosis, NamesGrowthThatLiesBetweenSteps) {
  Sweep sweep = Planted("batch", kBatches, Flat, Flat, 1);
  EXPECT_THAT(Diagnosis(sweep), Not(HasSubstr("step grows")));
  for (SweepPoint& point : sweep.points) {
    for (double& us : point.rounds["step"]) us += 100 * point.value;
  }
  EXPECT_THAT(Diagnosis(sweep),
              AllOf(HasSubstr("execute does not grow"), HasSubstr("step grows linearly with batch"),
                    HasSubstr("512, a graph is slower")));
}

TEST(Diagnosis, ASweepInWhichNothingRanHasNoTable) {
  const Sweep sweep{.parameter = "batch", .points = {{.value = 8, .error = "it failed"}}};
  const std::string text = SweepText({"a sweep", ToJson(sweep, {.name = "program"})});
  EXPECT_THAT(text, ::testing::StartsWith("program\n\nbatch 8 could not be run: it failed."));
}

TEST(Diagnosis, BreakEvenIsCaptureAndAuditOverTheSaving) {
  const Json points = Json::parse(ToJson(Planted("batch", {8, 1e6}, Smooth, Flat, 1)))["points"];
  EXPECT_EQ(points[0]["break_even"], 2);
  EXPECT_EQ(points[1]["break_even"], "never");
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

TEST(Buckets, DoNotSpareTheFirstStepsLoadingOfLibraries) {
  internal::LedgerWriter writer({}, {});
  Noise noise(1);
  PostSteps(writer, 128, 2000, {.warmup = 230'000, .execute = 120}, noise);
  PostSteps(writer, 96, 5, {.execute = 120}, noise);
  const auto advice = AdviseBuckets(Summarize(writer.ledger()), 4);
  ASSERT_TRUE(advice);
  EXPECT_NEAR(advice->measured_us - advice->predicted_us, 3800, 1500);  // One usual set-up.
}

TEST(Buckets, OneSizeNeedsNone) { EXPECT_FALSE(AdviceFor({{10, 20}}, 2)); }

}  // namespace
}  // namespace stepgraph

#include <cmath>

#include "cache_testing.h"

namespace stepgraph {
namespace {

using Outcome = CheckReport::Outcome;

SUITE_ON_ALL_BACKENDS(ReplayCheck);

TEST_P(ReplayCheck, PassesACorrectStepAndLeavesAllAsItWas) {
  const Array<> weight(device, {1});
  Step step(stream, [&](StepContext& c) {
    toy::Subtract(c.stream(), weight.data(), c.Scalar("lr"));
    toy::Words(c.stream(), c.Output<std::uint32_t>("noise", {4}), 1, c.random());
  });
  step.Run({{"lr", 0.5}});
  const CheckReport report = step.Check(State().Add("weight", weight.data(), 1), 10,
                                        [&](int i) { step.Run({{"lr", 0.1 * i}}); });
  EXPECT_EQ(
      report.ToString(),
      "replay equals eager over 10 steps, 8 of them replayed\ncompared: weight, output noise\n");
  EXPECT_TRUE(report.ok());
  EXPECT_EQ(weight.First(), 0.5);
  EXPECT_EQ(step.random_position().step, 1);
  step.Run({{"lr", 0.5}});
  EXPECT_EQ(Modes(step.Drain()), "wc");
}

TEST_P(ReplayCheck, FindsALearningRateThatFirstChangesAtStep50) {
  const Array<> values(device, {0, 0});
  GraphCache cache(stream);
  const State state = State().Add("count", values.data(), 1).Add("weight", values.data() + 1, 1);
  const CheckReport report = cache.Check(state, 100, [&](int i) {
    cache.Run(1, [&] {
      toy::Increment(stream, values.data());
      toy::Add(stream, values.data() + 1, values.data() + 1, i + 1 < 50 ? 1 : 0.5F);
    });
  });
  EXPECT_EQ(report.outcome, Outcome::kDiffers);
  EXPECT_THAT(report.ToString(),
              HasSubstr("at step 50, in weight: element 0 is 50, and should be 49.5"));
  EXPECT_THAT(report.cause, AllOf(HasSubstr("argument 3 of AddConstant was 1, now 0.5"),
                                  Not(HasSubstr("since"))));
}

TEST_P(ReplayCheck, FindsAKernelOnAForeignStream) {
  const Array<> values(device, {0, 0});
  const Stream foreign = device.NewStream();
  GraphCache cache(stream);
  const CheckReport report = cache.Check(State().Add("values", values.data(), 2), 10, [&](int) {
    cache.Run(1, [&] {
      toy::Increment(stream, values.data());
      toy::Increment(foreign, values.data() + 1);
    });
  });
  EXPECT_EQ(report.outcome, Outcome::kDiffers);
  EXPECT_EQ(report.steps, 3);
  EXPECT_THAT(report.cause, HasSubstr("another stream"));
}

TEST_P(ReplayCheck, FindsAHostCounterInsideAStruct) {
  const Array<> sum(device, {0});
  GraphCache cache(stream, {.print = Silence});
  int t = 0;
  const auto iteration = [&](int) {
    cache.Run(1, [&] { toy::AddInStruct(stream, sum.data(), ++t); });
  };
  State state = State().Add("sum", sum.data(), 1);
  const CheckReport unregistered = cache.Check(state, 10, iteration);
  EXPECT_EQ(unregistered.outcome, Outcome::kUnrepeatable);
  EXPECT_THAT(unregistered.cause, HasSubstr("not registered"));
  const CheckReport report = cache.Check(state.AddHost("t", t), 10, iteration);
  EXPECT_EQ(report.outcome, Outcome::kDiffers);
  EXPECT_EQ(report.steps, 3);
}

TEST_P(ReplayCheck, FindsABodyThatFillsTheSourceOfACopyAndPassesALoopThatDoes) {
  const Array<> values(device, {0, 0});
  const Pinned<float> staged(device);
  GraphCache cache(stream);
  const auto check = [&](bool in_body) {
    return cache.Check(State().Add("values", values.data(), 2), 10, [&](int i) {
      const auto fill = [&] { *staged = i < 5 ? 1 : 2; };
      if (!in_body) fill();
      cache.Run(1, [&] {
        if (in_body) fill();
        stream.CopyToDevice(values.data(), staged.get(), sizeof(float));
        toy::Add(stream, values.data() + 1, values.data(), 1);
      });
    });
  };
  const CheckReport report = check(true);
  EXPECT_EQ(report.outcome, Outcome::kDiffers);
  EXPECT_EQ(report.steps, 6);
  EXPECT_THAT(report.cause, HasSubstr("the body rewrote the host source of a copy"));
  EXPECT_EQ(check(false).outcome, Outcome::kEqual);
}

TEST_P(ReplayCheck, DoesNotPassOnNaNAlone) {
  const Array<> values(device, {0, 0, 0});
  GraphCache cache(stream);
  StagedScalar<> amount(cache);
  const auto check = [&](const std::vector<float>& start, int diverges_at) {
    values.Set(start);
    return cache.Check(State().Add("values", values.data(), 3), 6, [&](int i) {
      amount.Set(i + 1 < diverges_at ? 1 : INFINITY);
      cache.Run(1, [&] { toy::Subtract(stream, values.data(), amount.live()); });
    });
  };
  for (const CheckReport& report : {check({NAN, 0, 0}, 9), check({0, 0, 0}, 2)}) {
    EXPECT_EQ(report.outcome, Outcome::kNotReplayed);
    EXPECT_THAT(report.cause, HasSubstr("NaN"));
  }
  const CheckReport late = check({0, 0, 0}, 5);
  EXPECT_TRUE(late.ok());
  EXPECT_THAT(late.ToString(), HasSubstr("2 steps of NaN or infinity, the first being step 5"));
  const CheckReport unused = check({0, NAN, NAN}, 9);
  EXPECT_TRUE(unused.ok());
  EXPECT_THAT(unused.not_finite_steps, IsEmpty());
}

TEST_P(ReplayCheck, AMaskIsNoDivergenceAndACounterIsNoProof) {
  const Array<> counter(device, {0});
  const auto check = [&](float before, float added) {
    const Array<> many(device, std::vector<float>(8, before));
    GraphCache cache(stream);
    const State state = State().Add("counter", counter.data(), 1).Add("many", many.data(), 8);
    return cache.Check(state, 4, [&](int) {
      cache.Run(1, [&] {
        toy::Increment(stream, counter.data());
        toy::Add(stream, many.data(), many.data(), added, 8);
      });
    });
  };
  EXPECT_EQ(check(0, -INFINITY).outcome, Outcome::kEqual);
  EXPECT_EQ(check(NAN, 1).outcome, Outcome::kNotReplayed);
}

TEST_P(ReplayCheck, DoesNotPassWhenItHasProvedNothing) {
  const Array<> sum(device, {0});
  GraphCache cache(stream);
  const auto iteration = [&](int) { cache.Run(1, [&] { toy::Increment(stream, sum.data()); }); };
  EXPECT_THAT(cache.Check({}, 10, iteration).cause, HasSubstr("register the state"));
  EXPECT_EQ(cache.Check(State().Add("sum", sum.data(), 1), 2, iteration).outcome,
            Outcome::kNotReplayed);
}

}  // namespace
}  // namespace stepgraph

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <random>
#include <set>

#include "cache_testing.h"

namespace stepgraph {
namespace {

SUITE_ON_ALL_BACKENDS(StepTest);

void AddOne(StepContext& c) {
  toy::Add(c.stream(), c.BatchOutput<float>("y", {c.batch_size()}), c.Input<float>("x"), 1,
           c.batch_size());
}

std::vector<float> Iota(std::size_t count, float first = 0) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

TEST_P(StepTest, TheCallersBufferIsFreeAsSoonAsRunReturns) {
  for (const std::int64_t size : {1, 1 << 19}) {
    const Array<> log(device, std::vector<float>(31));
    Step step(stream, [&](StepContext& c) {
      toy::Append(c.stream(), log.data(), c.Input<float>("x") + size - 1);
    });
    std::vector<float> x(size);
    for (const float value : Iota(30)) {
      x.back() = value;
      step.Run({{"x", HostArray(x)}});
      x.back() = -1;
    }
    const std::vector<float> seen = log.Get();
    EXPECT_EQ(std::vector(seen.begin() + 1, seen.end()), Iota(30)) << size;
  }
}

TEST_P(StepTest, AnInputStillBeingProducedIsWaitedForAndNotOverwrittenEarly) {
  const Array<> x(device, {0});
  const Stream producer = device.NewStream();
  Step step(stream, AddOne);
  std::vector<Result> results;
  for (int i = 0; i < 20; ++i) {
    toy::Increment(producer, x.data());
    results.push_back(step.Run({{"x", DeviceArray(x.data(), {1}), producer}}));
  }
  for (int i = 0; i < 20; ++i) EXPECT_EQ(results[i].Value(), i + 2);
}

TEST_P(StepTest, AScheduleNeedsOneCapture) {
  const Array<> weight(device, {1});
  Step step(stream, [&](StepContext& c) {
    toy::Subtract(c.stream(), weight.data(), c.Scalar("lr"));
    c.Output("w", DeviceArray(weight.data(), {}));
  });
  std::vector<Result> results;
  for (const double rate : {0.1, 0.01, 0.001, 0.0001}) results.push_back(step.Run({{"lr", rate}}));
  EXPECT_THAT(
      (std::vector{results[0].Value(), results[1].Value(), results[2].Value(), results[3].Value()}),
      Pointwise(FloatNear(1e-6F), {0.9F, 0.89F, 0.889F, 0.8889F}));
  EXPECT_EQ(Modes(step.Drain()), "wcar");
}

TEST_P(StepTest, ResultsOutliveTheirSlotsTheirShapesAndTheStep) {
  std::vector<Result> results;
  {
    Step step(stream, AddOne, {.in_flight = 2});
    for (std::size_t i = 0; i < 24; ++i) {
      results.push_back(step.Run({{"x", HostArray(Iota(1 + i % 3 * 500, static_cast<float>(i)))}}));
    }
  }
  for (std::size_t i = 0; i < 24; ++i) {
    EXPECT_TRUE(results[i].ready());
    EXPECT_EQ(results[i].Values("y"), Iota(1 + i % 3 * 500, static_cast<float>(i + 1)));
  }
}

TEST_P(StepTest, EverySampleIsUsedOnceWhateverTheLastBatch) {
  for (const std::size_t samples : {100, 97}) {
    const std::vector<float> data = Iota(samples);
    Step step(stream, AddOne);
    Repeat(4, [&] {
      std::vector<float> seen;
      for (std::size_t first = 0; first < samples; first += 32) {
        const auto batch =
            std::span(data).subspan(first, std::min<std::size_t>(32, samples - first));
        std::ranges::copy(step.Run({{"x", HostArray(batch)}}).Values(), std::back_inserter(seen));
      }
      EXPECT_EQ(seen, Iota(samples, 1));
    });
    EXPECT_EQ(step.Drain().totals().captures, 2);
  }
}

TEST_P(StepTest, TheKeyIsMoreThanTheBatchSize) {
  float described = 0;
  const Array<> zero(device, {0});
  Step step(stream, [&](StepContext& c) {
    toy::Add(c.stream(), c.Output<float>("which"), zero.data(), described);
  });
  const std::vector<float> data(512);
  const auto x = [&](const Shape& shape, DType dtype) {
    return Input("x", ArrayView{data.data(), shape, dtype});
  };
  const std::vector<std::vector<Input>> variants = {
      {x({8, 16}, DType::kFloat16)},
      {x({8, 32}, DType::kFloat16)},
      {x({8, 16}, DType::kBFloat16)},
      {x({8, 4, 4}, DType::kFloat16)},
      {x({8, 16}, DType::kFloat16), {"mask", HostArray(data.data(), {8})}}};
  Repeat(4, [&] {
    described = 0;
    for (const std::vector<Input>& inputs : variants) {
      for (const bool transposed : {false, true}) {
        ++described;
        EXPECT_EQ(step.Run(inputs, {{"transposed", transposed}}).Value(), described);
      }
    }
  });
  EXPECT_EQ(step.Drain().totals().captures, 10);
}

// Passes a value through both ends of `batch_size` MiB of scratch.
void ThroughScratch(StepContext& c) {
  const std::int64_t count = c.batch_size() << 18;
  auto* scratch = c.Scratch<float>(count);
  toy::Add(c.stream(), scratch, c.Input<float>("x"), 1);
  toy::Add(c.stream(), scratch + count - 1, scratch, 1);
  toy::Add(c.stream(), c.Output<float>("y"), scratch + count - 1, 1);
}

TEST_P(StepTest, GrowingScratchHarmsNeitherOlderGraphsNorLaterBuffers) {
  Step step(stream, ThroughScratch);
  const auto run = [&](std::size_t batch) {
    return step.Run({{"x", HostArray(Iota(batch, 5))}}).Value();
  };
  for (const std::size_t batch : {1, 8}) Repeat(3, [&] { run(batch); });
  run(64);  // Eagerly.
  const Array<> canary(device, std::vector<float>(1 << 18, 7));
  for (const std::size_t batch : {1, 8, 64, 1}) EXPECT_EQ(run(batch), 8);
  EXPECT_EQ(canary.Get(), std::vector<float>(1 << 18, 7));
}

TEST_P(StepTest, EightShapesTakeTheMemoryOfTheLargest) {
  for (const bool ascending : {true, false}) {
    Step step(stream, ThroughScratch);
    const auto run = [&](std::size_t batch) {
      return step.Run({{"x", HostArray(Iota(batch, 5))}}).Value();
    };
    const std::size_t before = device.allocated_bytes();
    for (std::size_t i = 1; i <= 8; ++i) Repeat(3, [&] { run(16 * (ascending ? i : 9 - i)); });
    std::mt19937 random(7);
    Repeat(40, [&] { EXPECT_EQ(run(16 * (1 + random() % 8)), 8); });
    EXPECT_EQ(step.temporary_bytes(), 128 << 20);
    EXPECT_LE(device.allocated_bytes() - before, 1.1 * (128 << 20));
  }
}

TEST_P(StepTest, PaddingIsZeroWhateverWasThereAndKernelsSeeTheRealRows) {
  Step step(stream,
            [](StepContext& c) {
              toy::Mean(c.stream(), c.Output<float>("mean"), c.Input<float>("x"), c.rows());
              toy::Add(c.stream(), c.Output<float>("all", {c.batch_size()}), c.Input<float>("x"), 0,
                       c.batch_size());
              c.Output("real", c.Input("x"));
            },
            {.buckets = {8, 2}});
  const Array<> on_device(device, Iota(5, 1));
  const Array<> nans(device, std::vector<float>(8, NAN));
  const std::vector<float> host_nans = nans.Get();
  const std::vector<float> host = Iota(5, 1);
  for (const bool resident : {false, true}) {
    Repeat(6, [&] {
      step.Run({{"x", resident ? DeviceArray(nans.data(), {8}) : HostArray(host_nans)}});
    });
    const Result result =
        step.Run({{"x", resident ? DeviceArray(on_device.data(), {5}) : HostArray(host)}});
    EXPECT_EQ(result.Value("mean"), 3);
    EXPECT_THAT(result.Values("all"), ElementsAre(1, 2, 3, 4, 5, 0, 0, 0));
    EXPECT_EQ(result.Values("real"), host);
  }
  EXPECT_EQ(step.Drain().totals().captures, 2);
  EXPECT_EQ(step.ledger().Recent().back().batch, 5);
  EXPECT_EQ(step.Run({{"x", HostArray(Iota(9))}}).Value("mean"), 4);
  EXPECT_THAT(Refusal([&] { step.Run({{"x", HostArray(host)}, {"table", HostArray(host_nans)}}); }),
              HasSubstr("Unbatched"));
  EXPECT_EQ(step.Run({{"x", HostArray(host)}, Input("table", HostArray(host_nans)).Unbatched()})
                .Value("mean"),
            3);
}

TEST_P(StepTest, RandomNumbersNeverRepeatUnlessThePositionIsSet) {
  Step step(stream,
            [](StepContext& c) {
              toy::Words(c.stream(), c.Output<std::uint32_t>("a", {4}), 1, c.random());
              toy::Words(c.stream(), c.Output<std::uint32_t>("b", {4}), 1, c.random());
            },
            {.seed = 1});
  const auto draw = [&] {
    std::vector<std::vector<std::uint32_t>> draws;
    for (int i = 0; i < 10; ++i) {
      const Result result = step.Run({}, {{"shape", i % 2}});
      draws.push_back(result.Values<std::uint32_t>("a"));
      draws.push_back(result.Values<std::uint32_t>("b"));
    }
    return draws;
  };
  step.Prepare({}, {}, {{"shape", 0}});
  EXPECT_EQ(step.random_position().step, 0);
  const auto first = draw();
  EXPECT_THAT(std::set(first.begin(), first.end()), SizeIs(20));
  step.set_random_position({.seed = 1});
  EXPECT_EQ(draw(), first);
  step.set_random_position({.seed = 2});
  EXPECT_NE(draw().front(), first.front());
}

TEST_P(StepTest, AForkGivesTheRightValuesAndMustBeJoined) {
  bool join = true;
  Step step(stream, [&](StepContext& c) {
    auto* scratch = c.Scratch<float>(2);
    toy::Add(c.stream(), scratch, c.Input<float>("x"), 1);
    const Stream side = c.Fork();
    toy::Add(side, scratch + 1, scratch, 10);
    toy::Add(c.stream(), c.Output<float>("main"), scratch, 100);
    if (!join) return;  // To read what the fork writes would be a race in this test.
    c.Join(side);
    toy::Add(c.stream(), c.Output<float>("side"), scratch + 1, 0);
  });
  for (const float x : Iota(8)) {
    join = false;
    if (x < 3) {
      EXPECT_THAT(Refusal([&] { step.Run({{"x", HostArray(&x, {1})}}); }),
                  HasSubstr("never joined"));
    }
    join = true;
    const Result result = step.Run({{"x", HostArray(&x, {1})}});
    EXPECT_EQ(result.Value("main"), x + 101);
    EXPECT_EQ(result.Value("side"), x + 11);
  }
}

TEST_P(StepTest, AnOutputOfAnyDtypeCanBeViewedForAsLongAsItsResultIsHeld) {
  Step step(stream, [](StepContext& c) { c.Output("y", c.Input("x")); }, {.in_flight = 1});
  std::vector<std::pair<Result, ArrayView>> held;
  for (std::uint16_t bits = 0; bits < 6; ++bits) {
    const Result result = step.Run({{"x", ArrayView{&bits, {1}, DType::kBFloat16}}});
    held.emplace_back(result, result.View());
  }
  for (std::size_t i = 0; i < held.size(); ++i) {
    EXPECT_EQ(held[i].second.dtype, DType::kBFloat16);
    EXPECT_EQ(held[i].second.shape, Shape({1}));
    EXPECT_EQ(*static_cast<const std::uint16_t*>(held[i].second.data), i);
  }
}

TEST_P(StepTest, MistakesWithNamesAndTypesAreExplained) {
  Step step(stream, AddOne);
  const std::vector<float> x = {1, 2};
  const std::vector<int> integers = {1};
  EXPECT_THAT(Refusal([&] { step.Run({{"z", HostArray(x)}}); }),
              HasSubstr("asks for \"x\", and Run was given \"z\""));
  EXPECT_THAT(Refusal([&] { step.Run({{"x", HostArray(integers)}}); }),
              HasSubstr("is int32, and the step reads it as float32"));
  EXPECT_THAT(Refusal([&] { step.Run({{"x", 1.0}}); }), HasSubstr("read it with Scalar"));
  EXPECT_THAT(Refusal([&] { step.Run({{"x", HostArray(x)}, {"x", 1.0}}); }),
              HasSubstr("two inputs"));
  const Result result = step.Run({{"x", HostArray(x)}});
  EXPECT_THAT(Refusal([&] { result.Value("loss"); }),
              HasSubstr("no output \"loss\"; it has \"y\""));
  EXPECT_THAT(Refusal([&] { result.Value(); }), HasSubstr("read it with Values"));
  EXPECT_THAT(Refusal([&] { result.Values<int>(); }), HasSubstr("was read as int32"));
  EXPECT_THAT(Refusal([] { Result().Value(); }), HasSubstr("no step"));
  EXPECT_EQ(step.Drain().totals().steps, 1);
}

TEST_P(StepTest, AStepDestroyedInsideAnothersCaptureGoesAfterIt) {
  const std::vector<float> x = {1};
  std::optional<Step> old(std::in_place, device.NewStream(), AddOne);
  Result last;
  Repeat(4, [&] { last = old->Run({{"x", HostArray(x)}}); });
  int calls = 0;
  Step step(stream, [&](StepContext& c) {
    if (++calls == 2) old.reset();
    AddOne(c);
  });
  Repeat(4, [&] { EXPECT_EQ(step.Run({{"x", HostArray(x)}}).Value(), 2); });
  EXPECT_EQ(last.Value(), 2);
}

}  // namespace
}  // namespace stepgraph

#include <array>
#include <cmath>
#include <optional>

#include "cache_testing.h"

namespace stepgraph {
namespace {

SUITE_ON_ALL_BACKENDS(GraphCacheTest);

TEST_P(GraphCacheTest, EachCallMakesOneUpdateAndCallsTheBodyAtMostOnce) {
  const Array<> count(device, {0});
  GraphCache cache(stream);
  int bodies = 0;
  for (int call = 1; call <= 10; ++call) {
    cache.Run(call < 6 ? 8 : 4, [&](const Stream& s) {
      ++bodies;
      toy::Increment(s, count.data());
    });
    EXPECT_EQ(count.First(), call);
  }
  EXPECT_EQ(Modes(cache.Drain()), "wcarrwcarr");
  EXPECT_EQ(bodies, 6);
  const KeyStats& stats = cache.ledger().keys().front();
  EXPECT_EQ(std::tie(stats.key, stats.batch, stats.captures, stats.replays, stats.eager_steps,
                     stats.nodes),
            std::tuple("batch=8", 8, 1U, 4U, 1U, 1U));
  EXPECT_EQ(cache.graph()->node_count(), 1);
}

TEST_P(GraphCacheTest, ShapesThatLaunchDifferentKernelsKeepTheirOwnGraphs) {
  const Array<> count(device, {0});
  GraphCache cache(stream);
  for (int call = 0; call < 12; ++call) {
    const int kernels = 2 + call % 2;
    cache.Run({{"length", kernels}},
              [&] { Repeat(kernels, [&] { toy::Increment(stream, count.data()); }); });
  }
  EXPECT_EQ(count.First(), 30);
  EXPECT_EQ(cache.Drain().totals().captures, 2);
}

TEST_P(GraphCacheTest, ARealNumberAsTheKeyKeepsItsFraction) {
  const Array<> total(device, {0});
  GraphCache cache(stream);
  const auto adds = [&](float amount) {
    return [&, amount] { toy::Add(stream, total.data(), total.data(), amount); };
  };
  cache.Prepare(0.25F, adds(0.25F), State().Add("total", total.data(), 1));
  for (const float rate : {0.5F, 0.25F, 2.0F}) Repeat(4, [&] { cache.Run(rate, adds(rate)); });
  EXPECT_EQ(total.First(), 11);
  std::vector<std::string> keys;
  for (const KeyStats& stats : cache.Drain().keys()) keys.push_back(stats.key);
  EXPECT_EQ(keys, (std::vector<std::string>{"value=0.25", "value=0.5", "batch=2"}));
}

TEST_P(GraphCacheTest, TheEnvironmentTurnsGraphsOffAndTheLogOn) {
  const Array<> count(device, {0});
  std::vector<std::string> lines;
  const ScopedVariable mode("STEPGRAPH_MODE", "eager");
  const ScopedVariable log("STEPGRAPH_LOG", "1");
  GraphCache cache(stream, {.print = [&](std::string_view line) { lines.emplace_back(line); }});
  Repeat(4, [&] { cache.Run(1, [&] { toy::Increment(stream, count.data()); }); });
  EXPECT_EQ(Modes(cache.Drain()), "weee");
  EXPECT_EQ(cache.graph(), nullptr);
  EXPECT_THAT(lines, ElementsAre("miss at step 1 {batch=1}: it is the first key",
                                 "eager at step 2 {batch=1}: graphs are turned off"));
  const ScopedVariable misspelt("STEPGRAPH_CHECK", "yes");
  EXPECT_THAT(Refusal([&] { GraphCache{stream}; }), HasSubstr("STEPGRAPH_CHECK is \"yes\""));
}

TEST_P(GraphCacheTest, EvictionIsSafeWithStepsInFlight) {
  const Array<> sum(device, {0});
  GraphCache cache(stream, {.in_flight = 100, .max_graphs = 1});
  for (const int key : {1, 2, 1}) {
    Repeat(20, [&] {
      cache.Run(key, [&] { toy::Add(stream, sum.data(), sum.data(), static_cast<float>(key)); });
    });
  }
  EXPECT_EQ(sum.First(), 80);
  const Ledger& ledger = cache.Drain();
  EXPECT_EQ(ledger.totals().evictions, 2);
  EXPECT_THAT(Reasons(ledger, CacheEvent::Kind::kCapture).back(),
              HasSubstr("dropped because it was the least recently used"));
}

TEST_P(GraphCacheTest, AGraphOverTheNodeLimitRunsOnceAndThenEagerly) {
  const Array<> count(device, {0});
  GraphCache cache(stream, {.max_nodes = 2, .print = Silence});
  Repeat(4,
         [&] { cache.Run(1, [&] { Repeat(3, [&] { toy::Increment(stream, count.data()); }); }); });
  EXPECT_EQ(count.First(), 12);
  EXPECT_EQ(Modes(cache.Drain()), "wcee");
  EXPECT_THAT(Warnings(cache.ledger()), ElementsAre(HasSubstr("Raise max_nodes")));
}

TEST_P(GraphCacheTest, InvalidatingPicksUpChangedCode) {
  const Array<> sum(device, {0});
  GraphCache cache(stream);
  float amount = 1;
  const auto run = [&] { cache.Run(1, [&] { toy::Add(stream, sum.data(), sum.data(), amount); }); };
  Repeat(4, run);
  amount = 10;
  cache.Invalidate();
  Repeat(4, run);
  EXPECT_EQ(sum.First(), 44);
  EXPECT_EQ(Modes(cache.Drain()), "wcarwcar");
}

TEST_P(GraphCacheTest, PreparingTrainsNothingAndAStrictCacheRefusesTheRest) {
  const Array<> count(device, {0});
  int host_calls = 0;
  const auto body = [&] {
    ++host_calls;
    toy::Increment(stream, count.data());
  };
  GraphCache cache(stream, {.fall_back = true});
  cache.SetStrict(true);
  cache.Prepare(32, body, State().Add("count", count.data(), 1).AddHost("calls", host_calls));
  EXPECT_EQ(count.First(), 0);
  EXPECT_EQ(host_calls, 0);
  Repeat(4, [&] { cache.Run(32, body); });
  EXPECT_THAT(ErrorOf(ErrorCode::kCapture, [&] { cache.Run(7, body); }),
              AllOf(HasSubstr("strict"), HasSubstr("batch is 7, was 32")));
  EXPECT_EQ(count.First(), 4);
  EXPECT_EQ(Modes(cache.Drain()), "aarr");
  cache.SetStrict(false);
  cache.Run(7, body);
  EXPECT_EQ(count.First(), 5);
}

TEST_P(GraphCacheTest, AFailedCaptureRaisesUnlessFallingBackIsChosen) {
  const Array<> count(device, {0});
  const auto body = [&] {
    toy::Increment(stream, count.data());
    stream.Synchronize();
  };
  GraphCache raising(stream);
  raising.Run(1, body);
  EXPECT_THAT(ErrorOf(ErrorCode::kCapture, [&] { raising.Run(1, body); }),
              HasSubstr("graph_cache_test.cc:"));
  EXPECT_EQ(count.First(), 1);

  count.Set({0});
  GraphCache falling(stream, {.fall_back = true, .print = Silence});
  Repeat(10, [&] { falling.Run(1, body); });
  EXPECT_EQ(count.First(), 10);
  const Ledger& ledger = falling.Drain();
  EXPECT_EQ(ledger.totals().replays, 0);
  EXPECT_EQ(ledger.totals().fallbacks, 9);
  EXPECT_THAT(Warnings(ledger), SizeIs(1));
  EXPECT_THAT(ledger.keys().front().eager_reason, HasSubstr("Synchronize"));
}

TEST_P(GraphCacheTest, AnEmptyGraphIsAnError) {
  GraphCache cache(stream);
  cache.Run(1, [] {});
  EXPECT_THAT(ErrorOf(ErrorCode::kCapture, [&] { cache.Run(1, [] {}); }),
              HasSubstr("queued nothing"));
}

TEST_P(GraphCacheTest, ACopyOfPageableMemoryIsRefusedAndOfPinnedMemoryIsNot) {
  const Array<> values(device, {0, 0, 0, 0});
  std::array<float, 4> local = {1, 2, 3, 4};
  GraphCache cache(stream);
  const auto upload = [&] { stream.CopyToDevice(values.data(), local.data(), 16); };
  const auto download = [&] { stream.CopyToHost(local.data(), values.data(), 8); };
  cache.Run(1, upload);
  cache.Run(2, download);
  EXPECT_THAT(ErrorOf(ErrorCode::kCapture, [&] { cache.Run(1, upload); }),
              AllOf(HasSubstr("16 bytes to the device from pageable"), HasSubstr("Pinned<T>")));
  EXPECT_THAT(ErrorOf(ErrorCode::kCapture, [&] { cache.Run(2, download); }),
              HasSubstr("8 bytes from the device to pageable"));

  const Pinned<std::array<float, 4>> pinned(device, {5, 6, 7, 8});
  Repeat(4, [&] { cache.Run(3, [&] { stream.CopyToDevice(values.data(), pinned.get(), 16); }); });
  EXPECT_THAT(values.Get(), ElementsAre(5, 6, 7, 8));
}

TEST_P(GraphCacheTest, PageableCopiesCanBeAllowedAndAreStillWatched) {
  const Array<> value(device, {0});
  GraphCache cache(stream, {.allow_pageable_copies = true});
  float in = 0;
  float out = 0;
  const auto run = [&](bool fill) {
    cache.Run({{"fill", fill}}, [&] {
      if (fill) in += 1;
      stream.CopyToDevice(value.data(), &in, sizeof in);
      toy::Increment(stream, value.data());
      stream.CopyToHost(&out, value.data(), sizeof out);
    });
    stream.Synchronize();
    in = out;
  };
  Repeat(6, [&] { run(false); });
  EXPECT_EQ(out, 6);
  EXPECT_EQ(Modes(cache.Drain()), "wcarrr");
  EXPECT_THAT(ErrorOf(ErrorCode::kStaleGraph, [&] { Repeat(3, [&] { run(true); }); }),
              HasSubstr("rewrote"));
}

TEST_P(GraphCacheTest, APageableSourceThatIsUsedTwiceIsRefusedEvenSo) {
  const Array<> values(device, {0, 0});
  GraphCache cache(stream, {.allow_pageable_copies = true});
  const float source = 1;
  const auto run = [&] {
    cache.Run(1, [&] {
      for (const int i : {0, 1}) stream.CopyToDevice(values.data() + i, &source, sizeof source);
    });
  };
  run();
  EXPECT_THAT(ErrorOf(ErrorCode::kCapture, run), HasSubstr("copies twice from the pageable"));
}

// AddressSanitizer keeps locals elsewhere than on the stack, unless it is told not to.
[[gnu::no_sanitize_address]] void UploadLocal(const Stream& stream, float* to, bool wait) {
  const float local = 1;
  stream.CopyToDevice(to, &local, sizeof local);
  if (wait) stream.Synchronize();
}

TEST_P(GraphCacheTest, ACopyOfTheBodysOwnVariableIsRefusedEvenSo) {
  const Array<> value(device, {0});
  GraphCache cache(stream, {.allow_pageable_copies = true});
  const auto run = [&](bool wait) {
    cache.Run(1, [&] { UploadLocal(stream, value.data(), wait); });
  };
  run(true);
  EXPECT_THAT(ErrorOf(ErrorCode::kCapture, [&] { run(false); }), HasSubstr("a local variable"));
}

TEST_P(GraphCacheTest, HooksSurroundEveryRecordingHoweverItEndsAndMayAllocate) {
  const Array<> count(device, {0});
  std::string calls;
  const auto hook = [&](char mark) {
    return [&, mark] {
      const DeviceBuffer buffer(device, 4);
      calls += mark;
    };
  };
  GraphCache cache(stream, {.before_capture = hook('('), .after_capture = hook(')')});
  const auto run = [&](int key) {
    cache.Run(key, [&] {
      calls += std::to_string(key);
      toy::Increment(stream, count.data());
      if (key == 2) stream.Synchronize();
    });
  };
  for (const int key : {1, 1, 1, 1, 2}) run(key);
  ErrorOf(ErrorCode::kCapture, [&] { run(2); });
  EXPECT_EQ(calls, "1(1)(1)2(2)");
}

TEST_P(GraphCacheTest, CallbacksSeeEveryStepInOrderAndCauseNoCapture) {
  const Array<> count(device, {0});
  GraphCache cache(stream, {.recent_steps = 3});
  std::vector<std::uint64_t> steps;
  cache.OnStep([&](const StepRecord& record) {
    steps.push_back(record.step);
    EXPECT_EQ(cache.ledger().totals().steps, record.step);
    EXPECT_THAT(Refusal([&] { cache.Drain(); }), HasSubstr("own body or callback"));
  });
  Repeat(7, [&] { cache.Run(1, [&] { toy::Increment(stream, count.data()); }); });
  const Ledger& ledger = cache.Drain();
  EXPECT_THAT(steps, ElementsAre(1, 2, 3, 4, 5, 6, 7));
  EXPECT_EQ(ledger.totals().captures, 1);
  EXPECT_EQ(ledger.Recent().front().step, 5);
  EXPECT_EQ(ledger.keys().front().graph.us[Phase::kExecute].count(), 6);
}

TEST_P(GraphCacheTest, DestroyingItFinishesItsStepsAndFreesAll) {
  const Array<> count(device, {0});
  const Pinned<float> seen(device, 0);
  const std::size_t before = device.allocated_bytes();
  for (const bool timed : {true, false}) {
    std::optional<GraphCache> cache(std::in_place, stream, Options{.time_device = timed});
    Repeat(8, [&] {
      cache->Run(1, [&] {
        toy::Increment(stream, count.data());
        stream.CopyToHost(seen.get(), count.data(), 4);
      });
    });
    cache.reset();
    EXPECT_EQ(*seen, timed ? 8 : 16);
  }
  EXPECT_EQ(device.allocated_bytes(), before);
}

TEST_P(GraphCacheTest, StagedValuesArriveInOrderAndResultsStayValid) {
  const Array<> weight(device, {1});
  const Array<> log(device, std::vector<float>(41));
  GraphCache cache(stream);
  StagedScalar<> rate(cache);
  StagedInput<float> input(cache, 2);
  Readback readback(cache);
  std::vector<Result> weights;
  std::vector<float> expected = {40};
  for (int i = 0; i < 40; ++i) {
    rate.Set(std::pow(0.1F, static_cast<float>(i + 1)));
    expected.push_back(static_cast<float>(i));
    input.Set({&expected.back(), 1});
    cache.Run(1, [&] {
      toy::Subtract(stream, weight.data(), rate.live());
      toy::Append(stream, log.data(), input.data());
    });
    weights.push_back(readback.Fetch(weight.data()));
  }
  EXPECT_THAT((std::vector{weights[0].Value(), weights[1].Value(), weights[2].Value()}),
              Pointwise(FloatNear(1e-6F), {0.9F, 0.89F, 0.889F}));
  EXPECT_EQ(log.Get(), expected);
  EXPECT_EQ(cache.Drain().totals().captures, 1);
  EXPECT_THAT(Refusal([&] { input.Set(expected); }), HasSubstr("of 8 bytes was given 164"));
  EXPECT_THAT(Refusal([&] { cache.Run(2, [&] { rate.Set(1); }); }), HasSubstr("own body"));
}

TEST_P(GraphCacheTest, BadOptionsAreRefused) {
  EXPECT_THAT(Refusal([&] { GraphCache(stream, {.in_flight = 0}); }), HasSubstr("in_flight is 0"));
  EXPECT_THAT(Refusal([&] { GraphCache(stream, {.max_graphs = 0}); }), HasSubstr("max_graphs"));
  EXPECT_THAT(Refusal([&] { GraphCache(stream, {.buckets = {8}}); }), HasSubstr("use a Step"));
}

}  // namespace
}  // namespace stepgraph

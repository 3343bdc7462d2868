// Mode::kUpdate, on every back end.

#include "cache_testing.h"
#include "stepgraph/engine/state.h"

namespace stepgraph {
namespace {

SUITE_ON_ALL_BACKENDS(UpdateMode);

// A body of another form for each number.
void IncrementTimes(const Stream& stream, float* value, int times) {
  Repeat(times, [&] { toy::Increment(stream, value); });
}

TEST_P(UpdateMode, FollowsArgumentsAddressesAndSizesWithOneGraph) {
  const Array<> values(device, std::vector<float>(1000));
  std::vector<float> expected(1000);
  GraphCache cache(stream, {.mode = Mode::kUpdate});
  for (int i = 0; i < 12; ++i) {
    const int count = 1 + 80 * i;
    float* start = values.data() + i;
    cache.Run(1, [&] { toy::Add(stream, start, start, static_cast<float>(i), count); });
    for (int j = 0; j < count; ++j) expected[i + j] += static_cast<float>(i);
  }
  const Ledger& ledger = cache.Drain();
  EXPECT_EQ(values.Get(), expected);
  EXPECT_EQ(Modes(ledger), "wcuuuuuuuuuu");
  EXPECT_EQ(ledger.totals().captures, 1);
  EXPECT_EQ(ledger.keys().front().graph.us[Phase::kUpdate].count(), 10);
  EXPECT_THAT(Warnings(ledger), IsEmpty());
}

TEST_P(UpdateMode, GivesEachStepItsOwnOutputs) {
  const Array<> zero(device, {0});
  int call = 0;
  Step step(stream,
            [&](StepContext& c) {
              toy::Add(stream, c.Output<float>(call % 2 == 0 ? "even" : "odd"), zero.data(),
                       static_cast<float>(call));
            },
            {.mode = Mode::kUpdate});
  std::vector<Result> results;
  for (; call < 12; ++call) results.push_back(step.Run());
  for (int i = 0; i < 12; ++i) EXPECT_EQ(results[i].Value(i % 2 == 0 ? "even" : "odd"), i);
  EXPECT_EQ(step.Drain().totals().captures, 1);
}

TEST_P(UpdateMode, KeepsFourFormsOfAKeyAndSaysWhyEachWasMade) {
  const Array<> value(device, {0});
  GraphCache cache(stream, {.mode = Mode::kUpdate});
  float expected = 0;
  for (const int times : {1, 1, 2, 1, 3, 4, 2, 3, 4, 1, 5, 1, 2}) {
    cache.Run(1, [&] { IncrementTimes(stream, value.data(), times); });
    expected += static_cast<float>(times);
  }
  const Ledger& ledger = cache.Drain();
  EXPECT_EQ(value.First(), expected);
  EXPECT_EQ(Modes(ledger), "wccuccuuuucuc");
  EXPECT_THAT(Reasons(ledger, CacheEvent::Kind::kCapture).at(1),
              AllOf(HasSubstr("3 nodes in 2 graphs"), HasSubstr("node 2 was absent, now ")));
  EXPECT_THAT(Reasons(ledger, CacheEvent::Kind::kEviction),
              AllOf(SizeIs(2), Each(HasSubstr("a key keeps 4"))));
}

TEST_P(UpdateMode, CountsEachFormAgainstMaxGraphs) {
  const Array<> value(device, {0});
  GraphCache cache(stream, {.mode = Mode::kUpdate, .max_graphs = 2});
  const auto run = [&](int key, int times) {
    cache.Run(key, [&] { IncrementTimes(stream, value.data(), times); });
  };
  Repeat(2, [&] { run(2, 1); });
  for (const int times : {1, 1, 2, 3}) run(1, times);
  const Ledger& ledger = cache.Drain();
  EXPECT_EQ(value.First(), 9);
  EXPECT_THAT(Reasons(ledger, CacheEvent::Kind::kEviction),
              AllOf(SizeIs(2), Each(HasSubstr("max_graphs is 2"))));
}

TEST_P(UpdateMode, RunsEagerlyAfterEightMissesInARowWithOneWarning) {
  const Array<> value(device, {0});
  GraphCache cache(stream, {.mode = Mode::kUpdate, .print = Silence});
  int bodies = 0;
  for (int times = 1; times <= 13; ++times) {
    cache.Run(1, [&] {
      ++bodies;
      IncrementTimes(stream, value.data(), times);
    });
  }
  const Ledger& ledger = cache.Drain();
  EXPECT_EQ(value.First(), 91);
  EXPECT_EQ(bodies, 13);
  EXPECT_EQ(Modes(ledger), "wccccccccceee");
  EXPECT_THAT(Warnings(ledger), ElementsAre(HasSubstr("8 calls in a row each needed a new graph")));
  EXPECT_THAT(ledger.keys().front().eager_reason, HasSubstr("8 calls in a row"));

  cache.Invalidate();
  Repeat(3, [&] { cache.Run(1, [&] { toy::Increment(stream, value.data()); }); });
  EXPECT_THAT(Modes(cache.Drain()), testing::EndsWith("wcu"));
}

TEST_P(UpdateMode, TakesACallThatQueuesNothingAndWarnsOnce) {
  const Array<> value(device, {0});
  GraphCache cache(stream, {.mode = Mode::kUpdate, .print = Silence});
  for (int i = 0; i < 12; ++i) cache.Run(1, [&] { IncrementTimes(stream, value.data(), i % 2); });
  EXPECT_THAT(Warnings(cache.Drain()), ElementsAre(HasSubstr("queued nothing")));
  EXPECT_EQ(value.First(), 6);
}

// Nothing here waits, and the device may be several steps behind.
TEST_P(UpdateMode, LetsTheBodyFillThePinnedMemoryThatItUploads) {
  const Array<> x(device, {0});
  const Array<> sum(device, {0});
  const PinnedBuffer staged(device, sizeof(float));
  GraphCache cache(stream, {.mode = Mode::kUpdate});
  for (int i = 1; i <= 20; ++i) {
    cache.Run(1, [&] {
      *staged.data<float>() = static_cast<float>(i);
      stream.CopyToDevice(x.data(), staged.data(), sizeof(float));
      toy::Subtract(stream, sum.data(), LiveScalar(x.data()));
    });
  }
  EXPECT_TRUE(cache.Drain().keys().front().details.waits_for_host_memory);
  EXPECT_EQ(sum.First(), -210);
}

TEST_P(UpdateMode, WarnsOnceOfADownload) {
  const Array<> value(device, {0});
  const PinnedBuffer seen(device, sizeof(float));
  const auto run = [&](GraphCache& cache, int key) {
    cache.Run(key, [&] { stream.CopyToHost(seen.data(), value.data(), sizeof(float)); });
  };
  GraphCache cache(stream, {.mode = Mode::kUpdate, .print = Silence});
  for (int i = 0; i < 8; ++i) run(cache, i % 2);
  EXPECT_THAT(Warnings(cache.Drain()), ElementsAre(HasSubstr("gets an earlier step's values")));

  GraphCache careful(stream, {.mode = Mode::kUpdate, .warnings_as_errors = true});
  run(careful, 1);
  EXPECT_THAT(ErrorOf(ErrorCode::kCapture, [&] { run(careful, 1); }), HasSubstr("to the host"));
}

TEST_P(UpdateMode, AStrictCacheRefusesAFormThatWasNotPrepared) {
  const Array<> value(device, {0});
  int times = 1;
  Step step(stream, [&](StepContext& /*c*/) { IncrementTimes(stream, value.data(), times); },
            {.mode = Mode::kUpdate});
  const State state = State().Add("value", value.data(), 1);
  for (; times <= 2; ++times) step.Prepare({}, state);
  step.SetStrict(true);
  EXPECT_THAT(ErrorOf(ErrorCode::kCapture, [&] { step.Run(); }), HasSubstr("the cache is strict"));
  for (times = 1; times <= 2; ++times) step.Run();
  EXPECT_EQ(Modes(step.Drain()), "uu");
  EXPECT_EQ(value.First(), 3);
}

TEST_P(UpdateMode, WarnsIfPreparingAFormEvictsAnother) {
  const Array<> value(device, {0});
  int times = 1;
  Step step(stream, [&](StepContext& /*c*/) { IncrementTimes(stream, value.data(), times); },
            {.mode = Mode::kUpdate, .print = Silence});
  for (; times <= 5; ++times) step.Prepare({}, {});
  EXPECT_THAT(Warnings(step.Drain()), ElementsAre(HasSubstr("a key keeps 4")));
}

TEST_P(UpdateMode, ABodyThatThrowsRunsNothingAndKeepsItsGraph) {
  const Array<> value(device, {0});
  GraphCache cache(stream, {.mode = Mode::kUpdate});
  const auto run = [&](bool throws) {
    cache.Run(1, [&] {
      toy::Increment(stream, value.data());
      if (throws) throw std::runtime_error("no data");
    });
  };
  Repeat(3, [&] { run(false); });
  EXPECT_THROW(run(true), std::runtime_error);
  run(false);
  EXPECT_EQ(Modes(cache.Drain()), "wcuu");
  EXPECT_EQ(value.First(), 4);
}

TEST_P(UpdateMode, IsTheRemedyThatAStaleGraphNames) {
  const Array<> value(device, {0});
  const auto train = [&](const Options& options) {
    value.Set({0});
    GraphCache cache(stream, options);
    for (int i = 1; i <= 10; ++i) {
      cache.Run(1, [&] { toy::Add(stream, value.data(), value.data(), static_cast<float>(i)); });
    }
    return Modes(cache.Drain());
  };
  EXPECT_THAT(ErrorOf(ErrorCode::kStaleGraph, [&] { train({}); }),
              HasSubstr("STEPGRAPH_MODE=update"));
  const ScopedVariable mode("STEPGRAPH_MODE", "update");
  EXPECT_EQ(train({}), "wcuuuuuuuu");
  EXPECT_EQ(value.First(), 55);
  // A program that asks for eager steps may have a body that cannot be recorded.
  EXPECT_EQ(train({.mode = Mode::kEager}), "weeeeeeeee");
}

TEST_P(UpdateMode, PassesTheReplayCheck) {
  const Array<> value(device, {0});
  GraphCache cache(stream, {.mode = Mode::kUpdate});
  const CheckReport report = cache.Check(State().Add("value", value.data(), 1), 6, [&](int i) {
    cache.Run(1, [&] { toy::Add(stream, value.data(), value.data(), static_cast<float>(i)); });
  });
  EXPECT_TRUE(report.ok()) << report.ToString();
  EXPECT_EQ(report.replayed_steps, 4);
  EXPECT_THAT(report.ToString(), HasSubstr("update mode"));
}

}  // namespace
}  // namespace stepgraph

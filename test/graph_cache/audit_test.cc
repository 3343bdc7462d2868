#include <cmath>
#include <latch>
#include <optional>
#include <thread>
#include <utility>

#include "cache_testing.h"
#include "stepgraph/engine/cpu.h"

namespace stepgraph {
namespace {

SUITE_ON_ALL_BACKENDS(AuditTest);

std::string StaleOnThirdCall(const std::function<void()>& run) {
  Repeat(2, run);
  return ErrorOf(ErrorCode::kStaleGraph, run);
}

TEST_P(AuditTest, ABiasCorrectionPassedByValueRaisesOnTheThirdCallAndAfter) {
  const Array<> sum(device, {0});
  GraphCache cache(stream);
  int t = 0;
  const auto run = [&] {
    const auto correction = static_cast<float>(1 - std::pow(0.5, ++t));
    cache.Run(1, [&] { toy::Add(stream, sum.data(), sum.data(), correction); });
  };
  EXPECT_THAT(StaleOnThirdCall(run),
              HasSubstr("argument 3 of AddConstant was 0.75, now 0.875: make it a live scalar"));
  EXPECT_THAT(ErrorOf(ErrorCode::kStaleGraph, run), HasSubstr("argument 3"));
  EXPECT_EQ(sum.First(), 1.25);
}

TEST_P(AuditTest, OneErrorNamesEveryStaleArgumentOnce) {
  const Array<> values(device, {0, 0, 0, 0, 0, 0});
  GraphCache cache(stream);
  int t = 0;
  const auto body = [&] {
    ++t;
    Repeat(3,
           [&] { toy::Add(stream, values.data(), values.data(), static_cast<float>(10 * t), t); });
    toy::Append(stream, values.data() + 3, values.data() + t % 2);
    toy::AddInStruct(stream, values.data(), t);
  };
  EXPECT_THAT(
      StaleOnThirdCall([&] {
        values.Set({0, 0, 0, 0, 0, 0});
        cache.Run(1, body);
      }),
      AllOf(
          HasSubstr("argument 3 of AddConstant was 20, now 30 (and in 2 more nodes); argument 4 "
                    "of AddConstant was 2, now 3 (and in 2 more nodes). For each: make it a live"),
          HasSubstr("argument 2 of AppendToLog is an address that moved"),
          HasSubstr("argument 1 of AddBoxed, a struct")));
}

TEST_P(AuditTest, APointerSwapRaisesUnlessThePointerIsInTheKey) {
  const Array<> buffers(device, {0, 0});
  float* a = buffers.data();
  float* b = a + 1;
  GraphCache cache(stream);
  EXPECT_THAT(StaleOnThirdCall([&] {
                cache.Run(1, [&] {
                  toy::Add(stream, b, a, 1);
                  std::swap(a, b);
                });
              }),
              HasSubstr("argument 1 of AddConstant is an address that moved"));

  buffers.Set({0, 0});
  Repeat(9, [&] {
    cache.Run({{"a", a}}, [&] { toy::Add(stream, b, a, 1); });
    std::swap(a, b);
  });
  EXPECT_EQ(buffers.Get().at(a - buffers.data()), 9);
}

TEST_P(AuditTest, ABranchOutsideTheKeyRaises) {
  const Array<> sum(device, {0});
  GraphCache cache(stream);
  int call = 0;
  const auto body = [&] {
    toy::Increment(stream, sum.data());
    if (++call == 3) toy::AddInStruct(stream, sum.data(), 1);
  };
  EXPECT_THAT(StaleOnThirdCall([&] { cache.Run(1, body); }),
              HasSubstr("node 2 was absent, now AddBoxed"));
}

TEST_P(AuditTest, AChangeInsideAStructOnlyWarnsAndOnlyOnce) {
  const Array<> sum(device, {0});
  GraphCache cache(stream, {.audit = Audit::kAlways, .print = Silence});
  double amount = 0;
  Repeat(6, [&] { cache.Run(1, [&] { toy::AddInStruct(stream, sum.data(), ++amount); }); });
  EXPECT_THAT(
      Warnings(cache.Drain()),
      ElementsAre(AllOf(HasSubstr("argument 1 of AddBoxed, a struct, whose bytes 12 to 15 were "
                                  "00000040, now 00000840"),
                        HasSubstr("as a double from byte 8, 2, now 3"))));
}

TEST_P(AuditTest, WhereWarningsAreErrorsAChangedStructThrowsOrFallsBack) {
  const Array<> sum(device, {0});
  double amount = 0;
  const auto body = [&] { toy::AddInStruct(stream, sum.data(), ++amount); };
  GraphCache raising(stream, {.warnings_as_errors = true});
  EXPECT_THAT(StaleOnThirdCall([&] { raising.Run(1, body); }), HasSubstr("AddBoxed, a struct"));

  amount = 0;
  sum.Set({0});
  GraphCache falling(stream, {.fall_back = true, .print = Silence, .warnings_as_errors = true});
  Repeat(10, [&] { falling.Run(1, body); });
  EXPECT_EQ(sum.First(), 55);
}

TEST(AuditOfAStruct, ShowsItsBytesAndTheNumbersThatTheyCouldBe) {
  struct Functor {
    std::int32_t count;
    float rate;
    std::uint32_t padding;
  };
  const Stream stream = cpu::Open().NewStream();
  GraphCache cache(stream, {.audit = Audit::kAlways, .print = Silence});
  for (const Functor functor : std::initializer_list<Functor>{{7, 0.1F, 0xFEEDF00D},
                                                              {7, 0.1F, 0xFEEDF00D},
                                                              {7, 0.1F, 0xEEEEEEEE},
                                                              {7, 0.05F, 0xEEEEEEEE},
                                                              {8, 0.1F, 0xFEEDF00D}}) {
    cache.Run(1, [&] { cpu::Launch(stream, "ForEach", +[](Functor) {}, functor); });
  }
  EXPECT_THAT(
      Warnings(cache.Drain()),
      ElementsAre(HasSubstr("bytes 8 to 11 were 0df0edfe, now eeeeeeee (no likely number)"),
                  HasSubstr("bytes 4 to 7 were cdcccc3d, now cdcc4c3d (as a float 0.1, now 0.05"),
                  HasSubstr("(as an integer 7, now 8)")));
}

TEST_P(AuditTest, CheckingEveryCallFindsALateChangeAndTurningItOffDoesNot) {
  const Array<> sum(device, {0});
  float rate = 1;
  const auto body = [&] { toy::Add(stream, sum.data(), sum.data(), rate); };
  GraphCache off(stream, {.audit = Audit::kOff});
  Repeat(4, [&] { off.Run(1, body); });
  EXPECT_EQ(Modes(off.Drain()), "wcrr");

  const ScopedVariable check("STEPGRAPH_CHECK", "1");
  GraphCache always(stream);
  Repeat(20, [&] { always.Run(1, body); });
  rate = 2;
  EXPECT_THAT(ErrorOf(ErrorCode::kStaleGraph, [&] { always.Run(1, body); }),
              HasSubstr("was 1, now 2"));
}

TEST_P(AuditTest, RecurringAuditsFindARateThatDecaysLateAndSaySinceWhen) {
  const Array<> sum(device, {0});
  const ScopedVariable check("STEPGRAPH_CHECK", "recurring");
  GraphCache cache(stream);
  int step = 0;
  const auto run = [&] {
    const float rate = ++step < 1000 ? 1 : 0.5F;
    cache.Run(1, [&] { toy::Add(stream, sum.data(), sum.data(), rate); });
  };
  EXPECT_THAT(ErrorOf(ErrorCode::kStaleGraph, [&] { Repeat(2000, run); }),
              AllOf(HasSubstr("was 1, now 0.5"), HasSubstr("at step 920, so its 390 replays")));
  EXPECT_EQ(std::ranges::count(Modes(cache.Drain()), 'a'), 17);
}

TEST_P(AuditTest, RecurringAuditsFindAPointerThatDiffersOnEveryTenthStep) {
  const Array<> sums(device, {0, 0});
  for (const int place : {0, 1, 3, 4, 5, 6, 7, 8, 9}) {  // The second step is the one captured.
    GraphCache cache(stream, {.audit = Audit::kRecurring});
    int step = 0;
    const auto run = [&] {
      float* sum = sums.data() + (++step % 10 == place ? 1 : 0);
      cache.Run(1, [&] { toy::Increment(stream, sum); });
    };
    EXPECT_THAT(ErrorOf(ErrorCode::kStaleGraph, [&] { Repeat(100, run); }), HasSubstr("moved"));
  }
}

TEST_P(AuditTest, ABodyThatRewritesTheHostSourceOfACopyIsRefused) {
  const Array<> value(device, {0});
  const Pinned<float> staged(device);
  const auto run = [&](GraphCache& cache) {
    cache.Run(1, [&] {
      *staged += 1;
      stream.CopyToDevice(value.data(), staged.get(), sizeof(float));
    });
    stream.Synchronize();
  };
  for (const char* check : {"0", "1"}) {
    *staged = 0;
    const ScopedVariable variable("STEPGRAPH_CHECK", check);
    GraphCache cache(stream);
    EXPECT_THAT(StaleOnThirdCall([&] { run(cache); }),
                AllOf(HasSubstr("the body rewrote the host source of a copy of 4 bytes"),
                      HasSubstr("as a float 2, now 3"), HasSubstr("StagedInput")));
  }
  // These two call the body on every step.
  for (const Options& options :
       {Options{.audit = Audit::kAlways}, Options{.fall_back = true, .print = Silence}}) {
    *staged = 0;
    GraphCache cache(stream, options);
    Repeat(6, [&] { run(cache); });
    EXPECT_EQ(value.First(), 6);
  }
}

TEST_P(AuditTest, AHostSourceMayBeFilledByTheLoopOrByTheGraph) {
  const Array<> values(device, {0, 0});
  const Pinned<float> by_loop(device);
  const Pinned<float> by_graph(device);
  GraphCache cache(stream, {.audit = Audit::kRecurring});
  Repeat(40, [&] {
    cache.Run(1, [&] {
      stream.Call([](void* value) { *static_cast<float*>(value) += 1; }, by_graph.get());
      stream.CopyToDevice(values.data(), by_graph.get(), sizeof(float));
    });
  });
  Repeat(40, [&] {
    stream.Synchronize();
    *by_loop += 1;
    cache.Run(2, [&] { stream.CopyToDevice(values.data() + 1, by_loop.get(), sizeof(float)); });
  });
  EXPECT_THAT(values.Get(), ElementsAre(40, 40));
  EXPECT_THAT(Warnings(cache.Drain()), IsEmpty());
}

TEST_P(AuditTest, ALoaderThatACallbackWaitsForIsNotTakenForTheBody) {
  const Array<> value(device, {0});
  const Pinned<float> staged(device);
  GraphCache cache(stream, {.print = Silence});
  for (int step = 1; step <= 3; ++step) {
    cache.Run(1, [&] {
      std::thread([&] { *staged += 1; }).join();
      stream.Call([](void* /*data*/) {}, nullptr);
      stream.CopyToDevice(value.data(), staged.get(), sizeof(float));
    });
    EXPECT_EQ(value.First(), step);
  }
  EXPECT_THAT(Warnings(cache.Drain()), ElementsAre(HasSubstr("the body or another thread")));
}

// On the CPU alone, since the simulator runs a callback on the thread that asks about it.
TEST(AuditOfHostSources, StepsMayBeQueuedBeforeTheirCallbacksCanReturn) {
  const Device device = cpu::Open();
  const Stream& stream = device.stream();
  const Array<> value(device, {0});
  const Pinned<float> staged(device);
  std::latch filled(1);
  GraphCache cache(stream);
  Repeat(3, [&] {
    cache.Run(1, [&] {
      stream.Call([](void* latch) { static_cast<std::latch*>(latch)->wait(); }, &filled);
      stream.CopyToDevice(value.data(), staged.get(), sizeof(float));
    });
  });
  *staged = 7;
  filled.count_down();
  EXPECT_EQ(value.First(), 7);
}

TEST_P(AuditTest, ABodyThatRewritesHostMemoryWhichAKernelIsGivenWarns) {
  const Array<> value(device, {0});
  const Pinned<float> staged(device);
  GraphCache cache(stream, {.print = Silence});
  Repeat(3, [&] {
    cache.Run(1, [&] {
      *staged += 1;
      toy::Add(stream, value.data(), staged.get(), 0);
    });
    stream.Synchronize();
  });
  EXPECT_THAT(Warnings(cache.Drain()),
              ElementsAre(HasSubstr(
                  "the host memory at argument 2 of AddConstant, which the body rewrote")));
}

TEST_P(AuditTest, FallingBackAfterAFailedAuditStaysExact) {
  const Array<> sum(device, {0});
  GraphCache cache(stream, {.fall_back = true, .print = Silence});
  float amount = 0;
  Repeat(6, [&] { cache.Run(1, [&] { toy::Add(stream, sum.data(), sum.data(), ++amount); }); });
  EXPECT_EQ(sum.First(), 21);
  EXPECT_EQ(Modes(cache.Drain()), "wcceee");
  EXPECT_THAT(Warnings(cache.ledger()), SizeIs(1));
}

TEST_P(AuditTest, AReplacedBufferIsCapturedAgain) {
  std::optional<Array<>> weight(std::in_place, device, std::vector<float>{0});
  GraphCache cache(stream);
  const auto run = [&] { cache.Run(1, [&] { toy::Increment(stream, weight->data()); }); };
  Repeat(5, run);
  weight = Array<>(device, {100});
  Repeat(5, run);
  EXPECT_EQ(weight->First(), 105);
  EXPECT_EQ(Modes(cache.Drain()), "wcarrcarrr");
  EXPECT_THAT(Reasons(cache.ledger(), CacheEvent::Kind::kEviction),
              ElementsAre("a buffer that it used was freed"));
}

TEST_P(AuditTest, AReplacedBufferDoesNotHideARateThatChangedBeforeIt) {
  std::optional<Array<>> weight(std::in_place, device, std::vector<float>{0});
  GraphCache cache(stream, {.print = Silence});
  const auto run = [&](float rate) {
    cache.Run(1, [&] { toy::Add(stream, weight->data(), weight->data(), rate); });
  };
  for (const int rate : {2, 2, 2, 2, 1, 1}) run(static_cast<float>(rate));
  weight = Array<>(device, {0});
  run(1);
  EXPECT_THAT(Warnings(cache.Drain()),
              ElementsAre(AllOf(HasSubstr("argument 3 of AddConstant was 2, now 1"),
                                HasSubstr("its 3 replays since then may have been wrong"))));
}

TEST_P(AuditTest, AfterADoubtItIsTheGraphsBufferThatIsWatched) {
  std::optional<Array<>> first(std::in_place, device, std::vector<float>{0});
  const Array<> second(device, {0});
  GraphCache cache(stream, {.print = Silence});
  const auto run = [&](float* value) { cache.Run(1, [&] { toy::AddInStruct(stream, value, 1); }); };
  Repeat(2, [&] { run(first->data()); });
  run(second.data());
  first.reset();
  run(second.data());
  EXPECT_EQ(second.First(), 1);
}

TEST_P(AuditTest, AReplacedBufferInsideAStructIsCapturedAgainToo) {
  std::optional<Array<>> weight(std::in_place, device, std::vector<float>{0});
  GraphCache cache(stream);
  const auto run = [&] { cache.Run(1, [&] { toy::AddInStruct(stream, weight->data(), 1); }); };
  Repeat(5, run);
  weight = Array<>(device, {100});
  Repeat(5, run);
  EXPECT_EQ(weight->First(), 105);
}

}  // namespace
}  // namespace stepgraph

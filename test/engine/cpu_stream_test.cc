#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <latch>
#include <optional>
#include <stdexcept>
#include <thread>

#include "stepgraph/engine/cpu.h"
#include "stepgraph/graph_cache/graph_cache.h"
#include "testing.h"

namespace stepgraph {
namespace {

void Block(std::latch* release) { release->wait(); }
void Count(int* count) { ++*count; }
void Throw() { throw std::runtime_error("bad index"); }

TEST(CpuStream, QueuesWithoutRunning) {
  const Stream stream = cpu::Open().NewStream();
  std::latch release(1);
  int count = 0;
  Event event(stream.device());
  cpu::Launch(stream, "Block", Block, &release);
  cpu::Launch(stream, "Count", Count, &count);
  stream.Record(event);
  EXPECT_FALSE(event.Done());
  release.count_down();
  event.Synchronize();
  EXPECT_EQ(count, 1);
}

TEST(CpuStream, RunReturnsWhileStepsAreInFlight) {
  GraphCache cache(cpu::Open().NewStream(), {.in_flight = 6});
  std::latch release(1);
  for (int i = 0; i < 6; ++i) {
    cache.Run(1, [&](const Stream& stream) { cpu::Launch(stream, "Block", Block, &release); });
  }
  EXPECT_EQ(cache.ledger().totals().steps, 0);
  release.count_down();
  EXPECT_EQ(cache.Drain().totals().steps, 6);
}

TEST(CpuStream, AKernelThatThrowsStopsItsStream) {
  const Stream stream = cpu::Open().NewStream();
  int count = 0;
  cpu::Launch(stream, "Throw", Throw);
  cpu::Launch(stream, "Count", Count, &count);
  EXPECT_THAT(ErrorOf(ErrorCode::kDeviceLost, [&] { stream.Synchronize(); }),
              HasSubstr("kernel Throw failed: bad index"));
  EXPECT_EQ(count, 0);
}

TEST(CpuStream, TakesMoreWorkThanItsQueueHolds) {
  const Stream stream = cpu::Open().NewStream();
  int count = 0;
  for (int i = 0; i < 20000; ++i) cpu::Launch(stream, "Count", Count, &count);
  stream.Synchronize();
  EXPECT_EQ(count, 20000);
}

TEST(CpuStream, AForkedChildIsRefusedItsParentsStreamsAndMayDestroyThem) {
  std::optional<Stream> stream = cpu::Open().NewStream();
  std::latch release(1);
  int count = 0;
  cpu::Launch(*stream, "Block", Block, &release);
  const pid_t child = fork();
  if (child == 0) {
    const auto says_why = HasSubstr("was forked");
    EXPECT_THAT(
        ErrorOf(ErrorCode::kUnavailable, [&] { cpu::Launch(*stream, "Count", Count, &count); }),
        says_why);
    EXPECT_THAT(ErrorOf(ErrorCode::kUnavailable, [&] { stream->Synchronize(); }), says_why);
    stream.reset();
    std::_Exit(HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  release.count_down();
  stream->Synchronize();
}

// Like a library's, its static object is made by the first call, and so is the first to be
// destroyed.
void CountInStatic(std::latch* made) {
  static struct Counter {
    ~Counter() { std::_Exit(calls == 500 ? 0 : 1); }
    std::atomic<int> calls = 0;
  } counter;
  if (++counter.calls == 1) made->count_down();
  std::this_thread::sleep_for(std::chrono::microseconds(100));
}

TEST(CpuStream, FinishesItsWorkBeforeExitDestroysWhatKernelsUse) {
  const auto run = [] {
    std::latch made(1);
    const Stream stream = cpu::Open().stream();
    for (int i = 0; i < 500; ++i) cpu::Launch(stream, "CountInStatic", CountInStatic, &made);
    made.wait();
    std::exit(2);
  };
  EXPECT_EXIT(run(), ::testing::ExitedWithCode(0), "");
  EXPECT_EXIT(std::thread(run).join(), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace stepgraph

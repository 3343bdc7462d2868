#include <latch>
#include <stdexcept>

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

}  // namespace
}  // namespace stepgraph

#include "stepgraph/internal/arena.h"

#include <map>
#include <random>

#include "testing.h"

namespace stepgraph::internal {
namespace {

TEST(OffsetAllocator, NeverOverlapsAndEndsEmpty) {
  std::mt19937 random(1);
  OffsetAllocator offsets;
  std::map<std::size_t, std::size_t> taken;
  for (int i = 0; i < 5000; ++i) {
    if (taken.empty() || random() % 2 == 0) {
      const std::size_t bytes = 1 + random() % 50;
      const auto [block, is_new] = taken.emplace(offsets.Allocate(bytes), bytes);
      ASSERT_TRUE(is_new);
      ASSERT_TRUE(block == taken.begin() ||
                  std::prev(block)->first + std::prev(block)->second <= block->first);
      ASSERT_TRUE(std::next(block) == taken.end() ||
                  block->first + bytes <= std::next(block)->first);
    } else {
      const auto block = std::next(taken.begin(), static_cast<int>(random() % taken.size()));
      offsets.Free(block->first, block->second);
      taken.erase(block);
    }
  }
  for (const auto& [offset, bytes] : taken) offsets.Free(offset, bytes);
  EXPECT_EQ(offsets.Allocate(1 << 20), 0);
}

SUITE_ON_ALL_BACKENDS(ArenaTest);

TEST_P(ArenaTest, GrowingMovesNothing) {
  StableMemory memory(device);
  std::byte* base = memory.Ensure(4);
  const float value = 7;
  stream.Write(base, &value, sizeof value);
  EXPECT_EQ(memory.Ensure(5 << 20), base);
  stream.CopyOnDevice(base + (5 << 20) - 4, base, 4);
  float read = 0;
  stream.Read(&read, base + (5 << 20) - 4, 4);
  EXPECT_EQ(read, 7);
}

TEST_P(ArenaTest, EqualRequestsGetEqualAlignedAddresses) {
  for (const bool separate : {false, true}) {
    const auto arena = std::make_shared<Arena>(device, separate);
    const auto call = [&] {
      const auto first = arena->Allocate(100);
      const std::byte* freed = arena->Allocate(3000)->data();
      const std::vector<const std::byte*> addresses = {first->data(), freed,
                                                       arena->Allocate(1)->data()};
      arena->Reset();
      return addresses;
    };
    const std::vector<const std::byte*> addresses = call();
    EXPECT_EQ(call(), addresses);
    for (const std::byte* address : addresses) {
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(address) % 256, 0);
    }
    EXPECT_EQ(addresses[1] == addresses[2], !separate);
  }
}

TEST_P(ArenaTest, NothingIsReusedBetweenAForkAndItsJoin) {
  const auto arena = std::make_shared<Arena>(device, false);
  arena->SuspendReuse();
  const std::byte* first = arena->Allocate(8)->data();
  EXPECT_NE(arena->Allocate(8)->data(), first);
  arena->ResumeReuse();
  EXPECT_EQ(arena->Allocate(8)->data(), first);
}

TEST_P(ArenaTest, ABlockDiesWithItsCall) {
  const auto arena = std::make_shared<Arena>(device, false);
  const auto block = arena->Allocate(8);
  arena->Reset();
  EXPECT_THAT(Refusal([&] { block->data(); }), HasSubstr("after the call"));
}

}  // namespace
}  // namespace stepgraph::internal

#include "stepgraph/internal/arena.h"

#include <deque>
#include <map>
#include <random>

#include "stepgraph/internal/machine.h"
#include "stepgraph/internal/reservation.h"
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

TEST_P(ArenaTest, AValueCrossesTheEdgeOfTwoReservations) {
  constexpr std::size_t kEdge = 32 << 20;
  StableMemory memory(device);
  memory.Ensure(kEdge - (3 << 20));
  std::byte* across = memory.Ensure(kEdge + 4) + kEdge - 4;
  const double value = 0.1;
  double read = 0;
  stream.Write(across, &value, sizeof value);
  stream.Read(&read, across, sizeof read);
  EXPECT_EQ(read, value);
}

// An address space of 2^47 bytes, in which nothing is really mapped.
struct Addresses {
  Reservation::System System() {
    const auto reserve = [this](std::byte* wanted, std::size_t bytes) -> std::byte* {
      const auto next = taken.lower_bound(wanted);
      const bool is_free = (next == taken.end() || wanted + bytes <= next->first) &&
                           (next == taken.begin() || std::prev(next)->second <= wanted);
      if (total + bytes > limit) return nullptr;
      std::byte* first = wanted&& is_free&& follows_wishes ? wanted : top -= bytes;
      taken[first] = first + bytes;
      total += bytes;
      return first;
    };
    return {1 << 20, 80 * kGiB, reserve, [this](std::byte* first, std::size_t bytes) {
              EXPECT_EQ(taken.extract(first).mapped(), first + bytes);
              total -= bytes;
            }};
  }

  static constexpr std::size_t kGiB = 1 << 30;
  std::size_t limit = std::size_t{1} << 47;
  bool follows_wishes = true;
  std::size_t total = 0;
  std::byte* top = reinterpret_cast<std::byte*>(limit);  // NOLINT(performance-no-int-to-ptr)
  std::map<std::byte*, std::byte*> taken;
};

TEST(Reservation, TakesWhatIsNeededAndCanStillGrowToTheWholeDevice) {
  Addresses addresses;
  std::deque<Reservation> blocks;
  for (int i = 0; i < 400; ++i) blocks.emplace_back(addresses.System());
  EXPECT_EQ(addresses.total, 400 << 20);
  for (Reservation& block : blocks) block.Extend(80 * Addresses::kGiB);
  blocks.clear();
  EXPECT_EQ(addresses.total, 0);
}

TEST(Reservation, NamesTheLimitThatStopsIt) {
  Addresses addresses;
  std::deque<Reservation> blocks;
  for (int i = 0; i < 15'000; ++i) blocks.emplace_back(addresses.System());
  const auto error = [&](std::size_t gibibytes) {
    return ErrorOf(ErrorCode::kOutOfMemory, [&] { blocks[0].Extend(gibibytes * Addresses::kGiB); });
  };
  blocks[0].Extend(3 * Addresses::kGiB);
  EXPECT_THAT(error(80), HasSubstr("the addresses after it are taken"));
  addresses.limit = addresses.total;
  EXPECT_THAT(error(4), HasSubstr(MemoryLimitText()));
}

TEST(Reservation, TakesWhatItCanGetWhereItMayNotChooseItsPlace) {
  Addresses addresses{.follows_wishes = false};
  addresses.limit = 30 * Addresses::kGiB;
  Reservation block(addresses.System());
  block.Extend(20 * Addresses::kGiB);
  EXPECT_EQ(addresses.total, 20 * Addresses::kGiB);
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

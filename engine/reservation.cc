#include "stepgraph/internal/reservation.h"

#include <absl/cleanup/cleanup.h>

#include <bit>
#include <cstdint>
#include <mutex>
#include <set>
#include <utility>

#include "stepgraph/internal/backend.h"
#include "stepgraph/internal/machine.h"
#include "stepgraph/internal/require.h"

namespace stepgraph::internal {
namespace {

// Above ASan's shadow, and the libraries under `ulimit -s unlimited`; below the program itself.
constexpr std::uintptr_t kFirstAddress = 0x1600'0000'0000;
constexpr std::uintptr_t kAddresses = 0x3A00'0000'0000;
constexpr std::uintptr_t kPlaceAlignment = 32 << 20;  // CUDA follows no finer wish.
constexpr int kPlacesToTry = 16;

// Each place halves one of the largest gaps: 512 have 124 GB each, and 16,384 have 3.9 GB.
std::byte* AddressOfPlace(std::size_t place) {
  const std::size_t round = std::bit_floor(place);
  const std::size_t offset = place == 0 ? 0 : kAddresses / (2 * round) * (2 * (place - round) + 1);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<std::byte*>(kFirstAddress + RoundUp(offset, kPlaceAlignment));
}

// Hands out the lowest number that is not in use.
class Places {
 public:
  static Places& Get() {
    static auto* const places = new Places;  // Static objects may hold places to the very end.
    return *places;
  }

  std::size_t Take() {
    const std::lock_guard lock(mutex_);
    return free_.empty() ? count_++ : free_.extract(free_.begin()).value();
  }
  void GiveBack(std::size_t place) {
    const std::lock_guard lock(mutex_);
    free_.insert(place);
  }
  std::size_t in_use() {
    const std::lock_guard lock(mutex_);
    return count_ - free_.size();
  }

 private:
  std::mutex mutex_;
  std::size_t count_ = 0;
  std::set<std::size_t> free_;
};

}  // namespace

Reservation::Reservation(System system) : system_(std::move(system)) {
  // A place may lie within a neighbour that has grown, or belong to another copy of this library.
  std::vector<std::size_t> tried;
  const absl::Cleanup give_back = [&] {
    for (const std::size_t place : tried) {
      if (place != place_) Places::Get().GiveBack(place);
    }
  };
  while (tried.size() < kPlacesToTry) {
    if (Append(AddressOfPlace(tried.emplace_back(Places::Get().Take())), system_.unit)) {
      place_ = tried.back();
      return;
    }
  }
  for (std::size_t bytes = system_.most; bytes >= system_.unit; bytes /= 2) {
    if (Append(nullptr, RoundUp(bytes, system_.unit))) return;
  }
  Fail(ErrorCode::kOutOfMemory, "out of address space: %s", MemoryLimitText());
}

Reservation::~Reservation() {
  for (const std::size_t bytes : pieces_)
    system_.release(std::exchange(base_, base_ + bytes), bytes);
  if (place_) Places::Get().GiveBack(*place_);
}

void Reservation::Extend(std::size_t bytes) {
  if (bytes <= bytes_) return;
  const std::size_t added = RoundUp(bytes, system_.unit) - bytes_;
  if (Append(base_ + bytes_, added)) return;
  std::byte* elsewhere = system_.reserve(nullptr, added);
  if (elsewhere == nullptr) {
    Fail(ErrorCode::kOutOfMemory, "out of memory: a block cannot grow to %d bytes, as %s", bytes,
         MemoryLimitText());
  }
  system_.release(elsewhere, added);
  Fail(ErrorCode::kOutOfMemory,
       "out of address space: a block cannot grow to %d bytes, as the addresses after it are "
       "taken. Steps and Parameters hold %d blocks, and fewer would have more room each",
       bytes, Places::Get().in_use());
}

// With a null `wanted`, any address will do.
bool Reservation::Append(std::byte* wanted, std::size_t bytes) {
  std::byte* first = system_.reserve(wanted, bytes);
  if (first == nullptr) return false;
  if (wanted != nullptr && first != wanted) {
    system_.release(first, bytes);
    return false;
  }
  if (pieces_.empty()) base_ = first;
  pieces_.push_back(bytes);
  bytes_ += bytes;
  return true;
}

}  // namespace stepgraph::internal

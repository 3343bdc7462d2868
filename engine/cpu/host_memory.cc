#include "host_memory.h"

#include <sys/mman.h>

#include <cstdlib>

#include "stepgraph/engine/memory.h"
#include "stepgraph/internal/machine.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/internal/reservation.h"

namespace stepgraph::cpu {
namespace {

using internal::PhysicalMemoryBytes;
using internal::RoundUp;

constexpr std::size_t kHugePage = 2 << 20;

[[noreturn]] void FailAllocation(std::size_t bytes) {
  Fail(ErrorCode::kOutOfMemory, "out of memory: could not get %d bytes on the CPU; %s", bytes,
       internal::MemoryLimitText());
}

std::byte* MapNothing(std::byte* wanted, std::size_t bytes) {
  void* first = mmap(wanted, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (first == MAP_FAILED) return nullptr;
  madvise(first, bytes, MADV_HUGEPAGE);
  return static_cast<std::byte*>(first);
}

// oneDNN crashes if it finds no memory for the kernels that it generates, as under `ulimit`.
void RequireRoomToSpare(std::size_t bytes_taken) {
  constexpr std::size_t kSpare = 64 << 20;
  void* spare = mmap(nullptr, kSpare, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (spare == MAP_FAILED) FailAllocation(bytes_taken + kSpare);
  munmap(spare, kSpare);
}

class Mapping final : public internal::AddressRange {
 public:
  std::byte* base() const override { return addresses_.base(); }

  std::size_t Grow(std::size_t bytes) override {
    // Linux gives a huge page only where all of it is mapped when it is first touched.
    const std::size_t backed = RoundUp(bytes, bytes > kHugePage / 4 ? kHugePage : kStep);
    addresses_.Extend(backed);
    if (mprotect(base(), backed, PROT_READ | PROT_WRITE) != 0) FailAllocation(bytes);
    RequireRoomToSpare(bytes);
    return backed;
  }

 private:
  static constexpr std::size_t kStep = 64 << 10;  // A multiple of every page size.
  internal::Reservation addresses_{{kStep, PhysicalMemoryBytes(), MapNothing, munmap}};
};

}  // namespace

void* AllocateMemory(std::size_t bytes) {
  void* memory = nullptr;
  const bool huge = bytes > kHugePage / 4 && bytes <= PhysicalMemoryBytes();
  const std::size_t size = huge ? RoundUp(bytes, kHugePage) : bytes;
  if (bytes > PhysicalMemoryBytes() ||
      posix_memalign(&memory, huge ? kHugePage : kAlignment, size) != 0) {
    FailAllocation(bytes);
  }
  if (huge) madvise(memory, size, MADV_HUGEPAGE);
  return memory;
}

std::unique_ptr<internal::AddressRange> ReserveAddresses() { return std::make_unique<Mapping>(); }

}  // namespace stepgraph::cpu

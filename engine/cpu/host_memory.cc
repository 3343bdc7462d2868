#include "host_memory.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>

#include "stepgraph/engine/memory.h"
#include "stepgraph/internal/machine.h"
#include "stepgraph/internal/require.h"

namespace stepgraph::cpu {
namespace {

using internal::PhysicalMemoryBytes;
using internal::RoundUp;

constexpr std::size_t kHugePage = 2 << 20;

[[noreturn]] void FailAllocation(std::size_t bytes) {
  Fail(ErrorCode::kOutOfMemory, "out of memory: could not get %d bytes on the CPU", bytes);
}

class Mapping final : public internal::AddressRange {
 public:
  Mapping() {
    // Under `ulimit -v` even unused addresses count, so settle for fewer.
    for (; reserved_ >= kStep; reserved_ = reserved_ / 8 / kStep * kStep) {
      base_ = mmap(nullptr, reserved_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (base_ == MAP_FAILED) continue;
      madvise(base_, reserved_, MADV_HUGEPAGE);
      return;
    }
    FailAllocation(kStep);
  }
  ~Mapping() override { munmap(base_, reserved_); }

  std::byte* base() const override { return static_cast<std::byte*>(base_); }

  std::size_t Grow(std::size_t bytes) override {
    // Linux gives a huge page only where all of it is mapped when it is first touched.
    const auto first = reinterpret_cast<std::uintptr_t>(base_);
    const std::size_t whole_pages = RoundUp(first + bytes, kHugePage) - first;
    const std::size_t backed =
        bytes > kHugePage / 4 && whole_pages <= reserved_ ? whole_pages : RoundUp(bytes, kStep);
    if (backed > reserved_ || mprotect(base_, backed, PROT_READ | PROT_WRITE) != 0) {
      FailAllocation(bytes);
    }
    return backed;
  }

 private:
  static constexpr std::size_t kStep = 64 << 10;  // A multiple of every page size.
  std::size_t reserved_ = RoundUp(PhysicalMemoryBytes(), kStep);
  void* base_ = nullptr;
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

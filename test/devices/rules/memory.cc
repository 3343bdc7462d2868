#include "cuda_sim/rules/memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <utility>

#include "cuda_sim/rules/machine.h"

namespace cuda_sim {
namespace {

// Also the alignment: a block starts this far into its first page.
constexpr std::size_t kRedZone = 256;
constexpr char kCanary = 0x5A;
// Protect runs around all device work, and takes time for each page. So large blocks get huge ones.
constexpr std::size_t kHugePage = 2 << 20;

std::size_t Footprint(std::size_t bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return (bytes + 2 * kRedZone + page - 1) / page * page;
}

bool Hostile() { return TheMachine().options.hostile; }

char* MapNothing(std::size_t bytes, void* wanted = nullptr) {
  void* address =
      mmap(wanted, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  Expect(address != MAP_FAILED, cudaErrorMemoryAllocation);
  return static_cast<char*>(address);
}

__attribute__((no_sanitize("address"))) bool IsCanary(const volatile char* zone) {
  for (std::size_t i = 0; i < kRedZone; ++i) {
    if (zone[i] != kCanary) return false;
  }
  return true;
}

struct sigaction previous_handler;

void OnSegmentationFault(int /*signal*/, siginfo_t* info, void* /*context*/) {
  const Memory& memory = TheMemory();
  if (!memory.running.empty()) Die(memory.running + " used an illegal or misaligned address");
  if (memory.SpaceOf(info->si_addr) == Space::kDevice) Die("the host touched device memory");
  sigaction(SIGSEGV, &previous_handler, nullptr);  // Not ours: let it fault again.
}

}  // namespace

Memory& TheMemory() {
  static auto* const memory = new Memory;
  return *memory;
}

Memory::Access::Access() {
  if (TheMemory().accesses_++ == 0) TheMemory().Protect(PROT_READ | PROT_WRITE);
}

Memory::Access::~Access() {
  if (--TheMemory().accesses_ == 0) TheMemory().Protect(PROT_NONE);
}

// Addresses are never reused, so the null device, whose steps may each allocate a whole GPU's
// memory, needs a far larger range of them.
Memory::Memory()
    : heap_bytes_(std::size_t{1} << (Hostile() ? 38 : 45)), heap_(MapNothing(heap_bytes_)) {
  if (!Hostile()) return;
  struct sigaction handler{};
  handler.sa_sigaction = OnSegmentationFault;
  handler.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &handler, &previous_handler);
}

void* Memory::TakeAddress(std::size_t bytes) {
  if (Hostile() && bytes >= kHugePage) {
    heap_used_ += -reinterpret_cast<std::uintptr_t>(heap_ + heap_used_) % kHugePage;
  }
  Expect(bytes <= TheMachine().options.memory_bytes && heap_used_ + Footprint(bytes) <= heap_bytes_,
         cudaErrorMemoryAllocation);
  return heap_ + std::exchange(heap_used_, heap_used_ + Footprint(bytes)) + kRedZone;
}

void Memory::Commit(void* address, std::size_t bytes) {
  char* start = static_cast<char*>(address);
  Expect(!blocks_.contains(start));
  Charge(bytes);
  blocks_[start] = {bytes, Kind::kHeap, ++last_id_};
  char* pages = start - kRedZone;
  mprotect(pages, Footprint(bytes), PROT_READ | PROT_WRITE);
  if (!Hostile()) return;
  if (bytes >= kHugePage) madvise(pages, Footprint(bytes), MADV_HUGEPAGE);
  ASAN_UNPOISON_MEMORY_REGION(pages, Footprint(bytes));
  std::memset(pages, kCanary, kRedZone);
  std::memset(start, kPoison, bytes);
  std::memset(start + bytes, kCanary, kRedZone);
  ASAN_POISON_MEMORY_REGION(pages, kRedZone);
  ASAN_POISON_MEMORY_REGION(start + bytes, Footprint(bytes) - kRedZone - bytes);
  if (accesses_ == 0) mprotect(pages, Footprint(bytes), PROT_NONE);
}

void Memory::Free(void* address) {
  const auto block = Exactly(address, Kind::kHeap);
  madvise(block->first - kRedZone, Footprint(block->second.bytes), MADV_DONTNEED);
  ASAN_POISON_MEMORY_REGION(address, block->second.bytes);
  Refund(block->second.bytes);
  blocks_.erase(block);
  if (Hostile()) DropPageTablesAround(static_cast<char*>(address));
}

// Addresses are never reused, and Protect would walk the tables of all that were ever touched.
void Memory::DropPageTablesAround(char* freed) {
  char* from = heap_;
  char* to = heap_ + heap_used_;
  const auto below = blocks_.lower_bound(freed);
  if (below != blocks_.end() && below->first > from) {
    from = below->first - kRedZone + Footprint(below->second.bytes);
  }
  if (below != blocks_.begin() && std::prev(below)->first < to) {
    to = std::prev(below)->first - kRedZone;
  }
  if (mmap(from, to - from, accesses_ > 0 ? PROT_READ | PROT_WRITE : PROT_NONE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) == MAP_FAILED) {
    Die("freed memory could not be mapped again");
  }
}

void* Memory::AllocatePinned(std::size_t bytes) {
  void* address = nullptr;
  Expect(bytes <= TheMachine().options.memory_bytes && posix_memalign(&address, 256, bytes) == 0,
         cudaErrorMemoryAllocation);
  std::memset(address, Hostile() ? kPoison : 0, bytes);
  blocks_[static_cast<char*>(address)] = {bytes, Kind::kPinned, ++last_id_};
  pinned_bytes_ += bytes;
  return address;
}

void Memory::FreePinned(void* address) {
  const auto block = Exactly(address, Kind::kPinned);
  pinned_bytes_ -= block->second.bytes;
  blocks_.erase(block);
  std::free(address);
}

void Memory::Charge(std::size_t bytes) {
  Expect(device_bytes_ + bytes <= TheMachine().options.memory_bytes, cudaErrorMemoryAllocation);
  device_bytes_ += bytes;
  peak_bytes = std::max(peak_bytes, device_bytes_);
}

void* Memory::Reserve(std::size_t bytes, void* wanted) {
  char* address = MapNothing(bytes, wanted);
  reservations_[address] = bytes;
  return address;
}

void Memory::Unreserve(void* address, std::size_t bytes) {
  const auto reservation = reservations_.find(static_cast<char*>(address));
  Expect(reservation != reservations_.end() && reservation->second == bytes);
  const auto last_block = blocks_.lower_bound(reservation->first + bytes - 1);
  Expect(last_block == blocks_.end() || last_block->first < reservation->first);
  munmap(address, bytes);
  reservations_.erase(reservation);
}

void Memory::Map(void* address, std::size_t bytes) {
  char* start = static_cast<char*>(address);
  Expect(InReservation(start) && InReservation(start + bytes - 1) && IdOf(start) == 0);
  blocks_[start] = {bytes, Kind::kMappedWithoutAccess, ++last_id_};
}

void Memory::GrantAccess(void* address, std::size_t bytes) {
  const auto block = Exactly(address, Kind::kMappedWithoutAccess);
  Expect(block->second.bytes == bytes);
  block->second.kind = Kind::kMapped;
  accessible_[block->first] = bytes;
  madvise(address, bytes, MADV_HUGEPAGE);
  mprotect(address, bytes, PROT_READ | PROT_WRITE);
  std::memset(address, kPoison, bytes);
  mprotect(address, bytes, PROT_NONE);
}

void Memory::Unmap(void* address, std::size_t bytes) {
  const auto block = blocks_.find(static_cast<char*>(address));
  Expect(block != blocks_.end() && InReservation(address) && block->second.bytes == bytes);
  madvise(address, bytes, MADV_DONTNEED);
  accessible_.erase(block->first);
  blocks_.erase(block);
}

Space Memory::SpaceOf(const void* address) const {
  if ((address >= heap_ && address < heap_ + heap_bytes_) || InReservation(address)) {
    return Space::kDevice;
  }
  return IdOf(address) != 0 ? Space::kPinned : Space::kPageable;
}

bool Memory::Covers(const void* address, std::size_t bytes) const {
  const char* next = static_cast<const char*>(address);
  for (const char* end = next + bytes; next < end;) {
    const auto* block = Find(next);
    if (IdOf(next) == 0 || block->second.kind == Kind::kMappedWithoutAccess) return false;
    next = block->first + block->second.bytes;
  }
  return true;
}

bool Memory::IsUsable(const void* address) const {
  return address == nullptr || Find(address) != nullptr || InReservation(address);
}

bool Memory::RedZonesIntact(const void* address) const {
  const auto* block = Find(address);
  return !Hostile() || block == nullptr || block->second.kind != Kind::kHeap ||
         (IsCanary(block->first - kRedZone) && IsCanary(block->first + block->second.bytes));
}

std::uint64_t Memory::IdOf(const void* address) const {
  const auto* block = Find(address);
  return block != nullptr && address < block->first + block->second.bytes ? block->second.id : 0;
}

Memory::PoolBlock* Memory::InPool(const void* address) {
  const auto block = pool_.lower_bound(static_cast<const char*>(address));
  return block != pool_.end() && address < block->first + block->second.bytes ? &block->second
                                                                              : nullptr;
}

const Memory::Blocks::value_type* Memory::Find(const void* address) const {
  const auto block = blocks_.lower_bound(static_cast<const char*>(address));
  return block != blocks_.end() && address <= block->first + block->second.bytes ? &*block
                                                                                 : nullptr;
}

Memory::Blocks::iterator Memory::Exactly(void* address, Kind kind) {
  const auto block = blocks_.find(static_cast<char*>(address));
  Expect(block != blocks_.end() && block->second.kind == kind);
  return block;
}

bool Memory::InReservation(const void* address) const {
  return std::ranges::any_of(reservations_, [&](const auto& range) {
    return address >= range.first && address < range.first + range.second;
  });
}

void Memory::Protect(int protection) {
  if (!Hostile()) return;
  mprotect(heap_, heap_used_, protection);
  for (const auto& [start, bytes] : accessible_) mprotect(start, bytes, protection);
}

}  // namespace cuda_sim

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>

namespace cuda_sim {

enum class Space : std::uint8_t { kPageable, kPinned, kDevice };

// Device and pinned memory. Fresh memory reads as NaN, device addresses from cudaMalloc are never
// reused, and device pages are unreadable except while device work runs.
class Memory {
 public:
  // Makes device memory accessible for its lifetime.
  class Access {
   public:
    Access();
    Access(const Access&) = delete;
    Access& operator=(const Access&) = delete;
    ~Access();
  };

  Memory();

  // A graph's allocation takes its address when recorded, and its memory when it runs.
  void* TakeAddress(std::size_t bytes);
  void Commit(void* address, std::size_t bytes);
  void Free(void* address);

  void* AllocatePinned(std::size_t bytes);
  void FreePinned(void* address);

  // The driver's virtual memory: physical memory is counted from Charge to Refund.
  void Charge(std::size_t bytes);
  void Refund(std::size_t bytes) { device_bytes_ -= bytes; }
  void* Reserve(std::size_t bytes, void* wanted = nullptr);
  void Unreserve(void* address, std::size_t bytes);
  void Map(void* address, std::size_t bytes);
  void GrantAccess(void* address, std::size_t bytes);
  void Unmap(void* address, std::size_t bytes);

  Space SpaceOf(const void* address) const;
  // Whether device work may touch all of these bytes now.
  bool Covers(const void* address, std::size_t bytes) const;
  // Whether a kernel may be given this pointer, which may point just past its block.
  bool IsUsable(const void* address) const;
  // Whether the bytes around the allocation that holds `address`, if any, are untouched.
  bool RedZonesIntact(const void* address) const;
  std::uint64_t IdOf(const void* address) const;  // 0 if nothing is allocated there.

  // What cudaMallocAsync has given out, other than to graphs. It is remembered after it is freed.
  struct PoolBlock {
    std::size_t bytes;
    bool freed = false;
  };
  void AddToPool(const void* address, std::size_t bytes) {
    pool_[static_cast<const char*>(address)] = {bytes};
  }
  PoolBlock* InPool(const void* address);

  std::size_t device_bytes() const { return device_bytes_; }
  std::size_t pinned_bytes() const { return pinned_bytes_; }

  // Named in the report if device work touches an unmapped page; empty while the host runs.
  std::string running;
  std::size_t peak_bytes = 0;

 private:
  enum class Kind : std::uint8_t { kHeap, kPinned, kMapped, kMappedWithoutAccess };
  struct Block {
    std::size_t bytes;
    Kind kind;
    std::uint64_t id;
  };
  using Blocks = std::map<char*, Block, std::greater<>>;

  // The block that holds the address or ends at it, or null.
  const Blocks::value_type* Find(const void* address) const;
  Blocks::iterator Exactly(void* address, Kind kind);
  bool InReservation(const void* address) const;
  void DropPageTablesAround(char* freed);
  void Protect(int protection);

  std::size_t heap_bytes_;
  char* heap_;
  std::size_t heap_used_ = 0;
  Blocks blocks_;
  std::map<const char*, PoolBlock, std::greater<>> pool_;
  std::map<char*, std::size_t> reservations_;
  std::map<char*, std::size_t> accessible_;
  std::size_t device_bytes_ = 0;
  std::size_t pinned_bytes_ = 0;
  std::uint64_t last_id_ = 0;
  int accesses_ = 0;
};

Memory& TheMemory();

// Device memory without an address, which is in use while this lives.
struct Charged {
  explicit Charged(std::size_t size) : bytes(size) { TheMemory().Charge(bytes); }
  Charged(const Charged&) = delete;
  Charged& operator=(const Charged&) = delete;
  ~Charged() { TheMemory().Refund(bytes); }
  std::size_t bytes;
};

inline constexpr int kPoison = 0xFF;  // NaN as a float, -1 as an integer.

}  // namespace cuda_sim

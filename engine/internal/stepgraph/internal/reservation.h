#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

namespace stepgraph::internal {

// Consecutive addresses, which grow at their end and never move.
//
// Reserving all that they might ever need would use up `ulimit -v` at once, and the whole address
// space with a few hundred models. So each begins far from all others, in a part of the address
// space that Linux gives out last, and reserves more only as it grows. Where the system will not
// reserve at a given address, as under ThreadSanitizer, it takes as much as it can get at once.
class Reservation {
 public:
  struct System {
    std::size_t unit;  // Sizes are multiples of this, which divides 1 GiB.
    std::size_t most;  // The device's memory.
    // Returns where the addresses are, which may be elsewhere than `wanted`; null if none are left.
    std::function<std::byte*(std::byte* wanted, std::size_t bytes)> reserve;
    std::function<void(std::byte* first, std::size_t bytes)> release;
  };

  explicit Reservation(System system);
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation();

  std::byte* base() const { return base_; }
  // Makes the first `bytes` ours, or throws kOutOfMemory.
  void Extend(std::size_t bytes);

 private:
  bool Append(std::byte* wanted, std::size_t bytes);

  System system_;
  std::optional<std::size_t> place_;  // The number of its place, if it got one.
  std::byte* base_ = nullptr;
  std::size_t bytes_ = 0;
  std::vector<std::size_t> pieces_;  // Each must be released as it was reserved.
};

}  // namespace stepgraph::internal

#pragma once

#include <array>
#include <cstddef>

namespace cuda_sim {

// A coroutine with its own stack. Resume runs it until it yields; `entry` restarts if it returns.
class Fiber {
 public:
  explicit Fiber(void (*entry)());
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  void Resume();
  static void Yield();

 private:
  struct Side {
    std::array<void*, 5> registers{};
    const void* stack = nullptr;
    std::size_t stack_bytes = 0;
  };

  static void Start();
  static void Switch(Side& from, Side& to, Fiber* first_entry);

  void (*entry_)();
  bool started_ = false;
  Side own_;
  Side resumer_;
};

}  // namespace cuda_sim

#include "fiber.h"

#include <sanitizer/common_interface_defs.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <utility>

#include "cuda_sim/rules/machine.h"

// The sanitizer's runtime defines these where it is linked.
#pragma weak __sanitizer_start_switch_fiber
#pragma weak __sanitizer_finish_switch_fiber

namespace cuda_sim {
namespace {

constexpr std::size_t kStackBytes = 128 << 10;

Fiber* running = nullptr;

// swapcontext makes two system calls a switch, so it only starts a fiber; the compiler's own
// setjmp and longjmp, which must be in different functions, do the rest.
__attribute__((noinline, no_sanitize("address", "undefined"))) void Jump(void** registers) {
  __builtin_longjmp(registers, 1);
}

void Enter(void* stack, void (*start)()) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = stack, .ss_size = kStackBytes};
  makecontext(&context, start, 0);
  setcontext(&context);
}

}  // namespace

Fiber::Fiber(void (*entry)()) : entry_(entry) {
  own_.stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (own_.stack == MAP_FAILED) Die("there is no memory for a thread's stack");
  own_.stack_bytes = kStackBytes;
}

void Fiber::Resume() {
  running = this;
  Switch(resumer_, own_, std::exchange(started_, true) ? nullptr : this);
}

void Fiber::Yield() { Switch(running->own_, running->resumer_, nullptr); }

void Fiber::Start() {
  if (__sanitizer_finish_switch_fiber != nullptr) {
    __sanitizer_finish_switch_fiber(nullptr, &running->resumer_.stack,
                                    &running->resumer_.stack_bytes);
  }
  while (true) running->entry_();
}

__attribute__((noinline, no_sanitize("address", "undefined"))) void Fiber::Switch(
    Side& from, Side& to, Fiber* first_entry) {
  void* fake_stack = nullptr;
  if (__sanitizer_start_switch_fiber != nullptr) {
    __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
  }
  if (__builtin_setjmp(from.registers.data()) == 0) {
    if (first_entry != nullptr) Enter(const_cast<void*>(to.stack), Start);
    Jump(to.registers.data());
  }
  if (__sanitizer_finish_switch_fiber != nullptr) {
    __sanitizer_finish_switch_fiber(fake_stack, &to.stack, &to.stack_bytes);
  }
}

}  // namespace cuda_sim

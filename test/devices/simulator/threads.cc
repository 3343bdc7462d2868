#include "threads.h"

#include <algorithm>
#include <cstdint>
#include <deque>
#include <numeric>
#include <utility>
#include <vector>

#include "cuda_sim/device.h"
#include "cuda_sim/rules/machine.h"
#include "cuda_sim/rules/memory.h"
#include "fiber.h"

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier, *-c-arrays)
uint3 threadIdx;
uint3 blockIdx;
dim3 blockDim;
dim3 gridDim;

// The linker defines these if any kernel has __shared__ variables.
extern "C" __attribute__((weak)) unsigned char __start_cuda_sim_shared[], __stop_cuda_sim_shared[];
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier, *-c-arrays)

namespace cuda_sim {
namespace {

enum class State : std::uint8_t { kRunnable, kAtBarrier, kAtShuffle, kConverging, kExited };

struct Thread {
  State state = State::kRunnable;
  Fiber* fiber = nullptr;
  unsigned mask = 0;
  std::uint64_t offered = 0;
};

// Past what a launch asked for, some bytes are checked to be untouched.
constexpr std::size_t kSharedRedZone = 1024;
constexpr unsigned char kCanary = 0x5A;
alignas(1024) std::array<unsigned char, kMostSharedBytes + kSharedRedZone> dynamic_shared;

uint3 Coordinates(std::uint64_t index, dim3 extent) {
  return {static_cast<unsigned>(index % extent.x),
          static_cast<unsigned>(index / extent.x % extent.y),
          static_cast<unsigned>(index / extent.x / extent.y)};
}

__attribute__((no_sanitize("address"))) void PoisonSharedMemory() {
  for (volatile unsigned char* byte = __start_cuda_sim_shared; byte < __stop_cuda_sim_shared;
       ++byte) {
    *byte = kPoison;
  }
}

// Runs one block at a time. A thread keeps going until it exits or must wait for others.
class Scheduler {
 public:
  static Scheduler& Get() {
    static auto* const scheduler = new Scheduler;
    return *scheduler;
  }

  void RunBlock(std::size_t size, const std::function<void()>& body) {
    body_ = &body;
    threads_.assign(size, {});
    warps_.assign((size + 31) / 32, {});
    for (std::size_t i = 0; i < size; ++i) warps_[i / 32].alive |= 1U << (i % 32);
    PoisonSharedMemory();
    received_.resize(size);
    for (Wake(State::kRunnable); !runnable_.empty(); Wake(State::kAtBarrier)) {
      for (; !runnable_.empty(); Converge()) {
        while (!runnable_.empty()) RunOne();
      }
      if (std::ranges::count(threads_, State::kAtShuffle, &Thread::state) > 0) {
        Die(TheMemory().running + " deadlocked: a shuffle waits for lanes that never come");
      }
      last_tally_ = std::exchange(tally_, {});
    }
  }

  Tally WaitAtBarrier(bool vote) {
    ++tally_.arrived;
    tally_.yes += vote ? 1 : 0;
    threads_[current_].state = State::kAtBarrier;
    Fiber::Yield();
    return last_tally_;
  }

  const WarpValues& Shuffle(unsigned mask, std::uint64_t offered) {
    const unsigned self = 1U << lane();
    if ((mask & self) == 0) Die(TheMemory().running + " shuffled with a mask without its own lane");
    Thread& thread = threads_[current_];
    thread = {State::kAtShuffle, thread.fiber, mask, offered};
    warps_[current_ / 32].waiting |= self;
    Fiber::Yield();
    return received_[current_];
  }

  unsigned WaitToConverge(unsigned line) {
    Thread& thread = threads_[current_];
    thread = {State::kConverging, thread.fiber, 0, line};
    converging_ = true;
    Fiber::Yield();
    return thread.mask;
  }

  int lane() const { return static_cast<int>(current_ % 32); }

 private:
  struct Warp {
    unsigned alive = 0;
    unsigned waiting = 0;
  };

  static void ThreadMain() {
    Scheduler& self = Get();
    (*self.body_)();
    self.threads_[self.current_].state = State::kExited;
    Fiber::Yield();
  }

  void Wake(State state) {
    for (std::size_t i = 0; i < threads_.size(); ++i) {
      if (threads_[i].state != state) continue;
      threads_[i].state = State::kRunnable;
      runnable_.push_back(i);
    }
  }

  void Converge() {
    if (!std::exchange(converging_, false)) return;
    for (std::size_t i = 0; i < threads_.size(); ++i) {
      if (threads_[i].state != State::kConverging) continue;
      for (std::size_t j = i / 32 * 32; j < std::min(threads_.size(), i / 32 * 32 + 32); ++j) {
        const bool together =
            threads_[j].state == State::kConverging && threads_[j].offered == threads_[i].offered;
        threads_[i].mask |= together ? 1U << (j % 32) : 0;
      }
    }
    Wake(State::kConverging);
  }

  void RunOne() {
    std::swap(runnable_[TheMachine().random() % runnable_.size()], runnable_.back());
    current_ = runnable_.back();
    runnable_.pop_back();
    Thread& thread = threads_[current_];
    if (thread.fiber == nullptr) {
      if (idle_.empty()) idle_.push_back(&fibers_.emplace_back(ThreadMain));
      thread.fiber = idle_.back();
      idle_.pop_back();
    }
    threadIdx = Coordinates(current_, blockDim);
    thread.fiber->Resume();
    if (thread.state == State::kExited) {
      idle_.push_back(thread.fiber);
      warps_[current_ / 32].alive &= ~(1U << lane());
    }
    CompleteShuffle(current_ / 32);
  }

  // Lanes that have exited are not waited for, and reading from one gives poison.
  void CompleteShuffle(std::size_t index) {
    Warp& warp = warps_[index];
    Thread* lanes = &threads_[index * 32];
    for (unsigned rest = warp.waiting; rest != 0;) {
      const unsigned group = lanes[__builtin_ctz(rest)].mask & warp.alive;
      rest &= ~group;
      if ((group & ~warp.waiting) != 0) continue;
      warp.waiting &= ~group;
      WarpValues values{group};
      for (int i = 0; i < 32; ++i) {
        values.offered[i] = (group >> i & 1) != 0 ? lanes[i].offered : ~std::uint64_t{0};
      }
      for (int i = 0; i < 32; ++i) {
        if ((group >> i & 1) == 0) continue;
        received_[index * 32 + i] = values;
        lanes[i].state = State::kRunnable;
        runnable_.push_back(index * 32 + i);
      }
    }
  }

  const std::function<void()>* body_ = nullptr;
  std::vector<Thread> threads_;
  std::vector<WarpValues> received_;  // By thread.
  std::vector<Warp> warps_;
  Tally tally_{};
  Tally last_tally_{};
  bool converging_ = false;
  std::vector<std::size_t> runnable_;
  std::size_t current_ = 0;
  std::deque<Fiber> fibers_;
  std::vector<Fiber*> idle_;
};

constexpr std::int64_t kClockTickNs = 100;
std::int64_t clock_readings = 0;

}  // namespace

Tally BlockBarrier(bool vote) { return Scheduler::Get().WaitAtBarrier(vote); }
int Lane() { return Scheduler::Get().lane(); }

const WarpValues& Exchange(unsigned mask, std::uint64_t offered) {
  return Scheduler::Get().Shuffle(mask, offered);
}

unsigned ConvergedLanes(unsigned line) { return Scheduler::Get().WaitToConverge(line); }
void* DynamicSharedMemory() { return dynamic_shared.data(); }
void Trap() { Die(TheMemory().running + " trapped"); }

std::int64_t ReadDeviceClock() {
  return static_cast<std::int64_t>(TheMachine().device_us * 1e3) + kClockTickNs * clock_readings++;
}

std::optional<double> RunGrid(dim3 grid, dim3 block, std::size_t dynamic_shared_bytes,
                              const std::function<void()>& thread) {
  gridDim = grid;
  blockDim = block;
  clock_readings = 0;
  std::vector<std::uint64_t> order(std::uint64_t{grid.x} * grid.y * grid.z);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, TheMachine().random);
  const std::span red_zone(dynamic_shared.data() + dynamic_shared_bytes, kSharedRedZone);
  std::ranges::fill(red_zone, kCanary);
  for (const std::uint64_t index : order) {
    std::fill_n(dynamic_shared.begin(), dynamic_shared_bytes, kPoison);
    blockIdx = Coordinates(index, grid);
    Scheduler::Get().RunBlock(std::size_t{block.x} * block.y * block.z, thread);
  }
  if (std::ranges::count(red_zone, kCanary) != kSharedRedZone) {
    RaiseFault(TheMemory().running + " wrote past its dynamic shared memory");
  }
  if (clock_readings == 0) return std::nullopt;
  return static_cast<double>(kClockTickNs * (clock_readings - 1)) / 1e3;
}

}  // namespace cuda_sim

// OpenMP will not do here. A parallel region waits for every thread, also one that has lost its
// core, and how threads wait can be chosen only before a program starts. In this pool a share
// belongs to whichever thread gets to it first, so a late worker is simply left out.

#include "stepgraph/internal/ops/thread_pool.h"

#include <omp.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cmath>
#include <exception>
#include <system_error>
#include <thread>
#include <utility>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "stepgraph/internal/require.h"
#include "stepgraph/ops/runtime.h"

namespace stepgraph {
namespace {

constexpr int kMaxThreads = 1024;

std::atomic<int>& ThreadLimit() {
  static std::atomic<int> limit = std::min(omp_get_max_threads(), kMaxThreads);
  return limit;
}

// Adam's moments decay into subnormals wherever a gradient stays zero, and some processors take a
// hundred times as long over those.
#if defined(__x86_64__)
constexpr unsigned kFlushToZero = 0x8040;
unsigned FloatMode() { return _mm_getcsr(); }
void SetFloatMode(unsigned mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
constexpr unsigned kFlushToZero = 1U << 24;
unsigned FloatMode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return static_cast<unsigned>(mode);
}
void SetFloatMode(unsigned mode) { asm volatile("msr fpcr, %0" : : "r"(std::uint64_t{mode})); }
#else
constexpr unsigned kFlushToZero = 0;
unsigned FloatMode() { return 0; }
void SetFloatMode(unsigned /*mode*/) {}
#endif

// Sets a thread up for shares, and then restores it: a stream's thread also runs users' kernels.
class ShareSettings {
 public:
  ShareSettings() {
    SetFloatMode(mode_ | kFlushToZero);
    omp_set_num_threads(1);
  }
  ShareSettings(const ShareSettings&) = delete;
  ShareSettings& operator=(const ShareSettings&) = delete;
  ~ShareSettings() {
    SetFloatMode(mode_);
    omp_set_num_threads(threads_);
  }

 private:
  unsigned mode_ = FloatMode();
  int threads_ = omp_get_max_threads();
};

// Spins before it sleeps, as waking takes tens of microseconds, longer than most gaps between ops.
void AwaitChange(const std::atomic<int>& value, int old) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  while (value.load(std::memory_order_acquire) == old) {
    if (std::chrono::steady_clock::now() > deadline) value.wait(old);
    std::this_thread::yield();
  }
}

class ThreadPool {
 public:
  // Returns false, with nothing done, if the pool is busy with another job.
  bool TryRun(int shares, const FunctionRef<void(std::int64_t)>& share) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    StartWorkers(shares - 1);
    share_ = &share;
    shares_ = shares;
    unfinished_ = shares;
    for (int i = 0; i < shares; ++i) unclaimed_[i].value.store(true, std::memory_order_release);
    ++jobs_;
    jobs_.notify_all();
    ClaimAndRunShares(0);
    for (int left = unfinished_; left > 0; left = unfinished_) AwaitChange(unfinished_, left);
    const std::exception_ptr failure = std::exchange(failure_, nullptr);
    failed_ = false;
    busy_.store(false, std::memory_order_release);
    if (failure) std::rethrow_exception(failure);
    return true;
  }

 private:
  struct alignas(64) Flag {
    std::atomic<bool> value = false;
  };

  void StartWorkers(int workers) {
    try {
      for (; workers_ < workers; ++workers_)
        std::thread(&ThreadPool::WorkerLoop, this, workers_ + 1).detach();
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): other threads take over.
    }
  }

  [[noreturn]] void WorkerLoop(int own) {
    const ShareSettings settings;
    while (true) {
      const int seen = jobs_;
      if (own < shares_) ClaimAndRunShares(own);
      AwaitChange(jobs_, seen);
    }
  }

  // A thread begins with its own share, whose data its cache is likely to hold. The job is read
  // only after a share is won, so a thread that was held up cannot run an old one.
  void ClaimAndRunShares(int own) {
    const int shares = shares_;
    for (int step = 0; step < shares; ++step) {
      const int i = (own + step) % shares;
      if (!unclaimed_[i].value || !unclaimed_[i].value.exchange(false)) continue;
      try {
        (*share_)(i);
      } catch (...) {
        if (!failed_.exchange(true)) failure_ = std::current_exception();
      }
      if (--unfinished_ == 0) unfinished_.notify_one();
    }
  }

  std::array<Flag, kMaxThreads> unclaimed_;
  const FunctionRef<void(std::int64_t)>* share_ = nullptr;
  std::exception_ptr failure_;
  std::atomic<int> shares_ = 0;
  std::atomic<int> unfinished_ = 0;
  std::atomic<int> jobs_ = 0;
  int workers_ = 0;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> busy_ = false;
};

}  // namespace

void SetCpuThreads(int threads) {
  Require(threads >= 1 && threads <= kMaxThreads,
          "the number of threads is %d, and must be from 1 to %d", threads, kMaxThreads);
  ThreadLimit() = threads;
}

int CpuThreadLimit() { return ThreadLimit(); }

std::int64_t kernels::SharesFor(std::int64_t n, std::int64_t cost) {
  // Each share costs about 1 µs of signalling, so the best count is a square root of the work.
  constexpr double kCostOfSignalling = 10000;
  const auto best = static_cast<std::int64_t>(
      std::sqrt(static_cast<double>(n) * static_cast<double>(cost) / kCostOfSignalling));
  return std::max<std::int64_t>(1, std::min({n, std::int64_t{CpuThreadLimit()}, best}));
}

void kernels::RunShares(std::int64_t shares, FunctionRef<void(std::int64_t)> share) {
  static auto* const pool = new ThreadPool;  // Its threads outlive main.
  const ShareSettings settings;
  if (shares > 1 && pool->TryRun(static_cast<int>(shares), share)) return;
  for (std::int64_t i = 0; i < shares; ++i) share(i);
}

}  // namespace stepgraph

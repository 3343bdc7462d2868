#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>

// How tests set up and observe the simulated device. Its times are virtual, and say nothing about
// any real GPU.
namespace cuda_sim {

struct Options {
  std::uint64_t seed = 1;  // Of the order of streams, blocks and threads.
  double call_us = 1;      // What any API call costs the host.
  double work_us = 10;     // What a kernel or copy costs the device, unless it watches the clock.
  std::size_t memory_bytes = std::size_t{8} << 30;  // Allocations beyond this fail.
  std::size_t node_bytes = 0;     // The device's memory that an executable takes for each node.
  bool refuse_epilogues = false;  // cuBLASLt has no algorithm for an epilogue.
  bool hide_kernel_arguments = false;   // The driver refuses to read kernel nodes.
  bool vary_library_arguments = false;  // A cuBLAS kernel's argument varies by call.
  // Simulated .cu files have their own copy of the runtime, as nvcc gives a program by default. The
  // other copy then knows none of their kernels, nor the errors of their <<<launches>>>.
  bool foreign_runtime = false;
  int driver_version = 0;  // As cudaDriverGetVersion gives it; 0 for the toolkit's own.
  // If not 0, no grid has more blocks along x, which a grid-stride loop must survive.
  unsigned most_blocks = 0;
  bool shut_down = false;  // The process is exiting, and CUDA's own destructors have run.
  // A hostile device runs work as late as it may, poisons fresh memory, and keeps the host out of
  // it. The null device is not hostile, and moves bytes only to and from the host.
  bool hostile = true;
  // The device's clock runs this fraction fast, as cudaEventElapsedTime sees it.
  double clock_drift = 0;
  bool cupti_missing = false;  // CUPTI cannot be loaded.
  bool cupti_busy = false;     // Another tool, such as nsys, has subscribed to CUPTI.
  // If N and not 0, CUPTI drops every Nth record since the program subscribed.
  int cupti_drops_every = 0;
  int cupti_zeroes_every = 0;         // Likewise, but the record comes, with timestamps of 0.
  bool cupti_doubles_copies = false;  // A copy has two records, as one that the driver splits.
};

// Finishes or, after a fault, discards all work, forgets the fault, the counts and planned
// failures, and applies `options`. A program starts with the defaults, as changed by
// STEPGRAPH_SIM_SEED, STEPGRAPH_SIM_CALL_US, STEPGRAPH_SIM_REFUSE_EPILOGUES=1,
// STEPGRAPH_SIM_RUNTIMES=2, and STEPGRAPH_SIM_CUPTI=missing or busy.
void Reset(const Options& options = {});
void Configure(const Options& options);

// The host's virtual clock.
double HostMicroseconds();
// Time that the host spends on something else.
void SleepHost(double microseconds);

// Lets `skip` calls of the named function pass, and fails the next. An empty name matches every
// function except those that only clean up or report.
void FailCall(const std::string& function, int skip = 0);
bool FailurePending();

// Calls since the last Reset or ClearCallCounts, by function.
std::map<std::string, int> CallCounts();
void ClearCallCounts();

// From now on, each of the program's own kernels is run by calling `watcher`, which must call
// `run`.
using KernelWatcher = std::function<void(const std::string& symbol, std::size_t blocks,
                                         const std::function<void()>& run)>;
void WatchKernels(KernelWatcher watcher);

// Why the device faulted, or empty.
std::string Fault();

struct Usage {
  std::size_t device_bytes = 0;
  std::size_t pinned_bytes = 0;
  std::size_t handles = 0;  // Streams, events, graphs and executables.
  friend bool operator==(const Usage&, const Usage&) = default;
};
Usage CurrentUsage();

// Whether this thread is inside the simulator, whose own heap use tests do not count.
bool InsideCall();

}  // namespace cuda_sim

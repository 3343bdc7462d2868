#pragma once

#include <cuda_runtime_api.h>

#include <deque>
#include <memory>
#include <set>
#include <thread>
#include <vector>

#include "cuda_sim/rules/work.h"

// The toolkit leaves these types incomplete, for its implementation to define.
// NOLINTBEGIN(readability-identifier-naming)
struct CUgraphNode_st {
  cuda_sim::Work work;
  std::vector<std::size_t> after;
};

struct CUgraph_st {
  std::deque<CUgraphNode_st> nodes;  // A node's address is its handle, and never changes.
  // The graph runs as soon as it is launched, since other ranks wait for a collective in it.
  bool urgent = false;
};
// NOLINTEND(readability-identifier-naming)

namespace cuda_sim {

struct Capture {
  cudaGraph_t graph;  // cudaStreamEndCapture hands it over, or destroys it on a failure.
  cudaStream_t origin;
  cudaStreamCaptureMode mode;
  std::thread::id thread;
  unsigned long long id = 0;
  bool invalid = false;
};

}  // namespace cuda_sim

// NOLINTBEGIN(readability-identifier-naming)
struct CUstream_st {
  bool blocking = true;
  int priority = 0;
  std::deque<std::shared_ptr<cuda_sim::Task>> queue;  // The last is never removed.
  std::shared_ptr<cuda_sim::Capture> capture;
  std::set<std::size_t> frontier;  // Under capture: the nodes that the next one comes after.
};

struct CUevent_st {
  bool timing = true;
  std::shared_ptr<cuda_sim::Task> task;
  bool captured = false;
  std::weak_ptr<cuda_sim::Capture> capture;
  std::set<std::size_t> frontier;
};
// NOLINTEND(readability-identifier-naming)

namespace cuda_sim {

// The stream behind a handle. Naming the legacy stream breaks any capture of a blocking stream.
CUstream_st& Resolve(cudaStream_t handle);
// The same for a query. On the legacy stream it fails during such a capture, but breaks none.
CUstream_st& ResolveForQuery(cudaStream_t handle);
std::set<CUstream_st*>& AllStreams();
CUstream_st& LegacyStream();

// Queues the work or, under capture, adds its node.
void Submit(CUstream_st& stream, Work work);
// Queues a task that also waits for `also_after`. The stream must not be capturing.
std::shared_ptr<Task> Enqueue(CUstream_st& stream, std::function<double()> run,
                              const std::shared_ptr<Task>& also_after = nullptr);

void Finish(CUstream_st& stream);
void FinishAllStreams();

// Invalidates the capture, and fails the call.
[[noreturn]] void Break(Capture& capture, cudaError_t error);
// For calls that no capture can allow on its own streams.
void ForbidWhileCapturing(CUstream_st& stream);
// For calls such as cudaMalloc, which a capture forbids according to its mode and the thread's.
void UnsafeCall();
cudaStreamCaptureMode& ThreadCaptureMode();

}  // namespace cuda_sim

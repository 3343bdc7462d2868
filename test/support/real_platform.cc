#include <cstdlib>

#include "stepgraph/engine/cpu.h"
#include "testing.h"

#if STEPGRAPH_WITH_CUDA
#include "stepgraph/cuda/interop.h"
#endif

namespace stepgraph {

#if STEPGRAPH_WITH_CUDA

std::vector<Backend> TestedBackends() {
  // On a GPU host, a GPU that cannot be used must fail the tests, not shorten them.
  if (std::getenv("STEPGRAPH_TEST_REQUIRE_GPU") != nullptr) return {Backend::kCpu, Backend::kCuda};
  try {
    if (cuda::DeviceCount() > 0) return {Backend::kCpu, Backend::kCuda};
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kUnavailable) throw;
  }
  return {Backend::kCpu};
}

Device FreshDevice(Backend backend) {
  return backend == Backend::kCpu ? cpu::Open() : cuda::Open();
}

#else

std::vector<Backend> TestedBackends() { return {Backend::kCpu}; }
Device FreshDevice(Backend /*backend*/) { return cpu::Open(); }

#endif

void ExpectHealthy() {}
bool LimitBlocks(unsigned /*most*/) { return false; }

}  // namespace stepgraph

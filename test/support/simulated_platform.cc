#include "cuda_sim/control.h"
#include "stepgraph/cuda/interop.h"
#include "stepgraph/engine/cpu.h"
#include "testing.h"

namespace stepgraph {

std::vector<Backend> TestedBackends() { return {Backend::kCuda}; }

Device FreshDevice(Backend backend) {
  if (backend == Backend::kCpu) return cpu::Open();
  cuda_sim::Reset();
  return cuda::Open();
}

void ExpectHealthy() {
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess) << cuda_sim::Fault();
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

bool LimitBlocks(unsigned most) {
  cuda_sim::Configure({.most_blocks = most});
  return true;
}

}  // namespace stepgraph

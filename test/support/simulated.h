#pragma once

#include "cache_testing.h"
#include "cuda_sim/control.h"
#include "stepgraph/cuda/interop.h"

namespace stepgraph {

// A test that needs the simulator's clock, counts or faults.
class Simulated : public ::testing::Test {
 protected:
  ~Simulated() override { cuda_sim::Reset(); }

  Device device = FreshDevice(Backend::kCuda);
  Stream stream = device.NewStream();
};

}  // namespace stepgraph

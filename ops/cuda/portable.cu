#include <cuda/std/chrono>

#include "cuda_threads.cuh"
#include "spin.h"

namespace stepgraph::kernels {

// The GPU's global timer.
template <>
struct Clock<CudaThreads> {
  STEPGRAPH_KERNEL static Index Nanoseconds() {
    namespace chrono = ::cuda::std::chrono;
    return chrono::nanoseconds(chrono::system_clock::now().time_since_epoch()).count();
  }
};

template struct OnCuda<Spin>;

}  // namespace stepgraph::kernels

// Compiled with --default-stream per-thread, where the null stream is the thread's own.

#include "raw_kernels.h"
#include "stepgraph/cuda/interop.h"

namespace {

__global__ void AddTwo(float* value) { *value += 2; }

}  // namespace

stepgraph::Stream raw::BorrowNullStreamPerThread() { return stepgraph::cuda::Borrow(nullptr); }
void raw::AddTwoOnNullStreamPerThread(float* value) { AddTwo<<<1, 1>>>(value); }

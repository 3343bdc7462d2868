#pragma once

#include <stepgraph/stepgraph.h>

namespace sg = stepgraph;

#ifdef __CUDACC__
#define KERNEL __global__
#define LAUNCH(stream, kernel, ...) kernel<<<1, 1, 0, sg::cuda::Native(stream)>>>(__VA_ARGS__)
inline sg::Device OpenDevice() { return sg::cuda::Open(); }
#else
#define KERNEL
#define LAUNCH(stream, kernel, ...) sg::cpu::Launch(stream, #kernel, kernel, __VA_ARGS__)
inline sg::Device OpenDevice() { return sg::cpu::Open(); }
#endif

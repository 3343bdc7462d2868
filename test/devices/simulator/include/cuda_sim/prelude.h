#pragma once

// What nvcc gives a .cu file, for the host compiler.

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's.

// Blocks run one at a time, so one copy serves. The section lets each block start with poison.
#define __shared__ __attribute__((section("cuda_sim_shared"))) static
#define __launch_bounds__(...)
#define QUALIFIERS static inline

// NOLINTEND(bugprone-reserved-identifier)

#include <cuda_runtime.h>

#include "cuda_sim/atomics.h"
#include "cuda_sim/chevrons.h"
#include "cuda_sim/intrinsics.h"
#include "cuda_sim/warp.h"

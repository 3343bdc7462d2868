#pragma once

#include_next <cuda_fp16.h>

#include "cuda_sim/half_math.h"

CUDA_SIM_HALF_MATH(__half, __half2)

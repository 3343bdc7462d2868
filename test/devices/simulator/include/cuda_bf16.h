#pragma once

#include_next <cuda_bf16.h>

#include "cuda_sim/half_math.h"

CUDA_SIM_HALF_MATH(__nv_bfloat16, __nv_bfloat162)

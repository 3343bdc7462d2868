#pragma once

/// @file
/// Tensors, layers, gradients and optimizers. Link `stepgraph-ops`.

#if __cplusplus <= 201703L
#error "These headers need C++20. Pass -std=c++20, or use <stepgraph/c_api.h>."
#else

#include "stepgraph/ops/autodiff.h"
#include "stepgraph/ops/cast.h"
#include "stepgraph/ops/elementwise.h"
#include "stepgraph/ops/image.h"
#include "stepgraph/ops/layout.h"
#include "stepgraph/ops/linear.h"
#include "stepgraph/ops/loss.h"
#include "stepgraph/ops/norm.h"
#include "stepgraph/ops/optimizer.h"
#include "stepgraph/ops/parameters.h"
#include "stepgraph/ops/random.h"
#include "stepgraph/ops/recurrent.h"
#include "stepgraph/ops/reduce.h"
#include "stepgraph/ops/runtime.h"
#include "stepgraph/ops/safetensors.h"
#include "stepgraph/ops/sequence.h"
#include "stepgraph/ops/tensor.h"

#endif

#pragma once

/// @file
/// Everything for wrapping a loop and reading its timings. The ops have a header of their own.

#if __cplusplus <= 201703L
#error "These headers need C++20. Pass -std=c++20, or use <stepgraph/c_api.h>."
#else

#include "stepgraph/engine/cpu.h"
#include "stepgraph/engine/error.h"
#include "stepgraph/engine/memory.h"
#include "stepgraph/graph_cache/graph_cache.h"
#include "stepgraph/graph_cache/region.h"
#include "stepgraph/graph_cache/staging.h"
#include "stepgraph/graph_cache/step.h"
#include "stepgraph/graph_cache/trace.h"
#include "stepgraph/report/export.h"
#include "stepgraph/report/saved.h"
#include "stepgraph/report/summary.h"

#if __has_include("stepgraph/cuda/interop.h") && __has_include(<cuda_runtime_api.h>)
#include "stepgraph/cuda/interop.h"
#endif

#endif

#pragma once

#include <string>

#include "stepgraph/engine/device.h"

namespace stepgraph::cli {

// Throws kUnavailable, with the cause, if this build or this machine has no CUDA.
int GpuCount();

// "auto", "cpu", "cuda" or "cuda:N".
// Unless the name has a number, each rank of a machine gets the next GPU.
Device OpenDevice(const std::string& name, int local_rank = 0);

}  // namespace stepgraph::cli

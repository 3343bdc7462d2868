#pragma once

/// @file
/// Settings of all ops in the process.

#include "stepgraph/engine/device.h"

namespace stepgraph {

/// How many threads each CPU op may use, for the whole process. It starts as OpenMP's default.
void SetCpuThreads(int threads);
/// The number that SetCpuThreads set.
int CpuThreadLimit();

/// Lets matrix products and convolutions on a GPU round their inputs to TF32, which is faster and
/// keeps about three digits. It is off at first, and holds for the whole process. Graphs that are
/// already captured keep the setting that they had.
void AllowTf32(bool allow);

/// Keeps the device busy for a known time, to calibrate timings. From 0 to 60 s.
void Spin(Device device, double microseconds);

}  // namespace stepgraph

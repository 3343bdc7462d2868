#pragma once

#include <benchmark/benchmark.h>

#include <string>

#include "stepgraph/engine/device.h"

namespace stepgraph::bench {

std::string NameOn(Device device, const std::string& name);

// Registers `function` under `name`, for the device, timed by the wall clock.
benchmark::internal::Benchmark* Add(Device device, const std::string& name,
                                    void (*function)(benchmark::State&, Device));

// Times calls of `step`, which only queues work. The last iteration also waits for all of it.
void TimeQueued(benchmark::State& state, Device device, const auto& step) {
  benchmark::IterationCount left = state.max_iterations;
  for ([[maybe_unused]] auto iteration : state) {
    step();
    if (--left == 0) device.Synchronize();
  }
}

void AddEngineBenchmarks(Device device);
void AddOpBenchmarks(Device device);
void AddWorkloadBenchmarks(Device device);
void AddRawCudaBenchmarks(Device device);

}  // namespace stepgraph::bench

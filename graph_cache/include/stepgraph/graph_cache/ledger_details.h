#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "stepgraph/graph_cache/kernel_times.h"
#include "stepgraph/graph_cache/options.h"
#include "stepgraph/graph_cache/phase.h"
#include "stepgraph/graph_cache/wall_time.h"

// The `details` of the ledger's types: what only stepgraph's own reports read. None of it is API.
namespace stepgraph::internal {

// What reports need to know of a run, beyond the ledger's API.
struct RunDetails {
  std::string name;
  std::map<std::string, std::string> settings;  // The options that can change a step's time.
  Audit audit = Audit::kOnce;
  // Each call was waited for and timed by the host's clock, as Python's are without a GPU.
  bool host_timed = false;
  // How long the device takes between two steps for our own events and smallest copies.
  double floor_us = 0;
  Shares wall;
  std::array<Stalls, kCauses> stalls;
  std::vector<KernelRun> kernel_runs;
  std::string why_no_kernel_times;  // If they were asked for, and cannot be had.
};

// What a step costs each way: the longer of its times on the host and on the device.
struct Race {
  double graph_us;
  double eager_us;
};

// The arrays that a key describes.
struct InputSize {
  std::size_t arrays = 0;
  std::size_t bytes = 0;
};

// Under Mode::kUpdate, what stands in the way of a key's true replay.
struct UpdateNeeds {
  std::uint64_t compared = 0;  // How many updates were compared with their graph's first recording.
  // By its place, what was first seen to change: "argument 2 of Sgd was 0.1, now 0.09".
  std::map<std::string, std::string> changes;
};

// Of the steps of one key that ran in one way.
struct TimingDetails {
  Course course;
  Usual usual_execute;
  std::uint64_t first_warm_step = 0;
  // With Options::time_every: the estimated sums of the device's times that Timings::us lacks.
  ByPhase<double> estimated_us;
  Lately lead;  // From when both the step and the device were ready, to its start.
  int first_steps_timed = 0;
};

struct KeyDetails {
  std::optional<Race> race;  // As it stood when Mode::kAuto chose.
  InputSize inputs;
  KernelTimes kernel_times;
  Shares wall;  // Of its steps, each from the end of the step before.
  UpdateNeeds update;
  bool waits_for_host_memory = false;  // Its steps use that, and so the cache waits for them.
};

}  // namespace stepgraph::internal

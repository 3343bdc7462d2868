#pragma once

/// @file
/// The settings of a GraphCache or a Step.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "stepgraph/engine/ranks.h"

namespace stepgraph {

/// Whether, and how, steps are replayed.
///
/// @code
/// sg::GraphCache timer(stream, {.mode = sg::Mode::kEager});
/// @endcode
enum class Mode : std::uint8_t {
  /// Each key gets a graph, which is then replayed.
  kGraph,
  /// The body runs on every call, and is only timed.
  kEager,
  /// Once a key has a graph, its next 24 calls are eager steps and replays in turn, and the faster
  /// kind is kept. The body's host code runs on the eager calls. A strict cache keeps its graphs.
  kAuto,
  /// Every call records the body and patches the key's graph, so arguments, addresses and grids may
  /// change freely. It is a way to port: the host works about as hard as for an eager step, and the
  /// report says what stands in the way of a true replay. It takes no ranks.
  kUpdate,
};

/// When the body is recorded again, only to compare it with its graph.
///
/// @code
/// sg::GraphCache careful(stream, {.audit = sg::Audit::kRecurring});
/// @endcode
enum class Audit : std::uint8_t {
  kOff,     ///< Never, and freed buffers go unnoticed too.
  kOnce,    ///< On the call after each capture, and when a buffer that the graph uses is freed.
  kAlways,  ///< On every call.
  /// As kOnce, and then at growing intervals: on 40 of a million calls. It finds a value that
  /// changes late, or only on some steps. The body's host code runs on those calls too.
  kRecurring,
};

/// The settings of a GraphCache or a Step. Give them by name, in the order below.
///
/// The environment has the last word, so that any program can be examined. STEPGRAPH_MODE=eager,
/// auto or update sets `mode`. STEPGRAPH_CHECK=1 audits always, and STEPGRAPH_CHECK=recurring at
/// least at growing intervals. STEPGRAPH_LOG=1 sets `log`. STEPGRAPH_REPORT=run.json has each cache
/// write its report when it ends.
///
/// @code
/// sg::GraphCache named(stream, {.in_flight = 8, .audit = sg::Audit::kRecurring, .name = "train"});
/// @endcode
///
/// It throws nothing itself. The constructor that is given a bad value throws kInvalidArgument.
struct Options {
  /// Graphs, eager steps, the faster of the two, or a patch on every call.
  Mode mode = Mode::kGraph;
  /// Run blocks while this many steps are unfinished. From 1 to 1,024.
  int in_flight = 4;
  /// The most graphs that are kept. The least recently used makes room.
  std::size_t max_graphs = 64;
  /// The most nodes in all graphs together.
  std::size_t max_nodes = 1'000'000;
  /// When a graph is compared with the body again.
  Audit audit = Audit::kOnce;
  /// Whether a key whose capture or audit fails runs eagerly, with a warning, instead of throwing.
  /// The call whose capture fails then runs the body's host code twice.
  bool fall_back = false;
  /// As in CaptureOptions.
  bool guard_default_stream = true;
  /// Whether to measure queue, execute and idle, which takes two events a step.
  bool time_device = true;
  /// Whether also to time each Region, which adds device work to a step.
  bool time_regions = false;
  /// Whether also to time the copies of inputs, which does too.
  bool time_copies = false;
  /// How many of the latest steps the ledger keeps one by one. Its statistics cover all steps.
  std::size_t recent_steps = 4096;
  /// Whether to report each miss, capture, eviction and fallback, besides warnings.
  bool log = false;
  /// Receives warnings and the log, a line at a time. By default they go to standard error.
  std::function<void(std::string_view)> print;
  /// For a body that calls AllReduce. All ranks must then construct it, and call Run and Prepare,
  /// in the same order. Their keys may differ; they capture, replay and fall back together.
  Ranks ranks;

  /// For a Step: the seed of its random numbers.
  std::uint64_t seed = 0;
  /// For a Step: a batch is padded with zeros to the smallest of these that holds it, and shares
  /// that graph. Kernels must then leave rows beyond StepContext::rows() out of their sums.
  std::vector<std::int64_t> buckets;
  /// For a Step: gives each temporary an allocation of its own, so that sanitizers see overruns.
  bool separate_temporaries = false;

  /// Whether to throw where a warning would be printed. What an audit doubts or cannot read then
  /// fails it, so with `fall_back` that key runs eagerly.
  bool warnings_as_errors = false;
  /// Whether a graph may copy to or from host memory that is not pinned. It must then outlive the
  /// graph, as each replay uses the same address. Run then waits for each such step, as an eager
  /// copy would.
  bool allow_pageable_copies = false;
  /// Called on your thread before each recording of the body, an audit's too, with no capture open.
  /// A caching allocator must keep what it gives out until `after_capture` from all later eager
  /// code, as replays will write to it.
  std::function<void()> before_capture;
  /// Called on your thread after each recording, however that ends, with no capture open.
  std::function<void()> after_capture;

  /// Tells this cache from the program's others, in its log, its reports and their files' names.
  std::string name;
  /// Whether to time each kernel of the first 500 replays, for the reports. It implies
  /// time_regions. On CUDA it loads CUPTI, which slows the process's launches until then.
  /// STEPGRAPH_KERNELS=1 sets it.
  bool time_kernels = false;
  /// Times about one step in this many on the device, from 1 to 1,024, which spares the others half
  /// of their CUDA calls. Each key's first 16 are all timed, and every step keeps its host times.
  /// The device's totals become estimates. STEPGRAPH_TIME_EVERY sets it, and time_regions and
  /// time_copies overrule it.
  int time_every = 1;
  /// A third limit on all graphs together, or 0 for none. On CUDA a graph's bytes are how far the
  /// device's free memory fell while it was made, so others' allocations in that moment count too.
  std::size_t max_graph_bytes = 0;
};

}  // namespace stepgraph

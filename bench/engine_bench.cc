// What the engine itself costs, on steps of empty kernels. The argument is their number.

#include "bench.h"
#include "stepgraph/ops/runtime.h"
#include "stepgraph/stepgraph.h"

namespace stepgraph::bench {
namespace {

Step EmptyKernels(Device device, std::int64_t count, const Options& options) {
  return {device,
          [=](StepContext& c) {
            for (std::int64_t i = 0; i < count; ++i) Spin(device, 0);
            c.Output<float>("loss");
          },
          options};
}

// The time is a whole step's, with the queue kept full. The counters are the ledger's medians.
template <Mode kMode, bool kTimed>
void Steps(benchmark::State& state, Device device) {
  Step step = EmptyKernels(device, state.range(0), {.mode = kMode, .time_device = kTimed});
  for (int i = 0; i < 4; ++i) step.Run({{"lr", 0.1}});
  step.Drain();
  TimeQueued(state, device, [&] { step.Run({{"lr", 0.1}}); });
  const KeyStats& stats = step.Drain().keys().front();
  const Timings& timings = kMode == Mode::kGraph ? stats.graph : stats.eager;
  state.counters["dispatch_us"] = timings.us[Phase::kDispatch].median();
  if (kTimed) state.counters["execute_us"] = timings.us[Phase::kExecute].median();
}

void Capture(benchmark::State& state, Device device) {
  Step step = EmptyKernels(device, state.range(0), {});
  for ([[maybe_unused]] auto iteration : state) {
    step.Invalidate();
    step.Prepare({}, {});
  }
  const KeyStats& stats = step.ledger().keys().front();
  for (const Phase phase : {Phase::kRecord, Phase::kInstantiate, Phase::kUpload}) {
    state.counters[std::string(Name(phase)) + "_us_per_node"] =
        stats.setup_us[phase] / static_cast<double>(stats.captures * stats.nodes);
  }
}

}  // namespace

void AddEngineBenchmarks(Device device) {
  for (auto* added :
       {Add(device, "replay", Steps<Mode::kGraph, true>),
        Add(device, "replay_untimed", Steps<Mode::kGraph, false>),
        Add(device, "eager", Steps<Mode::kEager, true>), Add(device, "capture", Capture)}) {
    added->RangeMultiplier(10)->Range(1, 10000);
  }
}

}  // namespace stepgraph::bench

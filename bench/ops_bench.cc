// Each pass of each op, replayed, as a share of what the device can do: of a plain pass over as
// many bytes, or of its rate on a large matrix product.

#include <algorithm>
#include <vector>

#include "bench.h"
#include "sized_ops.h"
#include "stepgraph/ops.h"
#include "stepgraph/stepgraph.h"

namespace stepgraph::bench {
namespace {

// A step that runs an op, and times one of its passes.
class TimedPass {
 public:
  TimedPass(Device device, const SizedOp& op, bool backward)
      : parameters_(device),
        function_(op.make(parameters_)),
        backward_(backward),
        amount_(backward ? op.amount.backward : op.amount.forward),
        step_(device, [this](StepContext& c) { Body(c); }, {.time_regions = true}) {
    if (!backward) return;
    Shape shape;
    Step(device, [&](StepContext& /*c*/) { shape = function_().shape(); }).Run();
    gradient_ = Parameters(device).Add("gradient", shape, Init::Normal(1)).Detach();
  }

  void Run() { step_.Run(); }
  double MedianSeconds() {
    return step_.Drain().keys().front().graph.regions.front().second.median() / 1e6;
  }
  double Rate() { return amount_ / MedianSeconds(); }

 private:
  void Body(StepContext& c) {
    if (!backward_) return Region(c.stream(), "pass", [&] { function_(); });
    const Tensor y = function_();
    Region(c.stream(), "pass", [&] { BackwardFrom(y, gradient_); });
  }

  Parameters parameters_;
  SizedOp::Function function_;
  bool backward_;
  double amount_;
  Tensor gradient_;
  Step step_;
};

// The op and its ceiling take turns, so that their ratio comes from one spell of the machine.
void Measure(benchmark::State& state, Device device, const SizedOp& op, bool backward,
             const SizedOp& ceiling) {
  TimedPass pass(device, op, backward);
  TimedPass limit(device, ceiling, /*backward=*/false);
  for ([[maybe_unused]] auto iteration : state) {
    // Nothing waits between turns, or the first of each would find the device asleep.
    for (int turn = 0; turn < 15; ++turn) {
      limit.Run();
      pass.Run();
    }
    state.SetIterationTime(pass.MedianSeconds());
  }
  state.counters[op.is_product ? "GFLOP/s" : "GB/s"] = pass.Rate() / 1e9;
  state.counters["of_ceiling"] = pass.Rate() / limit.Rate();
}

}  // namespace

void AddOpBenchmarks(Device device) {
  // A matrix is 32 MiB on a CPU, and 256 MiB on a GPU, whose L2 cache alone may hold 60 MB.
  const std::vector<SizedOp> ops =
      SizedOps(device.backend() == Backend::kCpu ? 16384 : 131072, 512);
  for (const SizedOp& op : ops) {
    const SizedOp ceiling = *std::ranges::find(ops, op.is_product, &SizedOp::is_product);
    for (const bool backward : {false, true}) {
      if (backward && op.amount.backward == 0) continue;
      const std::string name =
          NameOn(device, "op/" + op.name + (backward ? "/backward" : "/forward"));
      benchmark::RegisterBenchmark(name.c_str(), Measure, device, op, backward, ceiling)
          ->UseManualTime()
          ->Iterations(1)
          ->Unit(benchmark::kMicrosecond);
    }
  }
}

}  // namespace stepgraph::bench

// A whole training step of each workload at its default size, with its generated data. The argument
// is the batch.

#include "bench.h"
#include "stepgraph/internal/cli/trainer.h"

namespace stepgraph::bench {
namespace {

void Train(benchmark::State& state, Device device, const char* workload) {
  cli::Flags flags{.workload = workload,
                   .device = device.backend() == Backend::kCpu ? "cpu" : "cuda",
                   .batch = state.range(0)};
  flags.recurring_audits = false;  // They come early, and so would fill a short run.
  cli::Trainer trainer(flags);
  for (int i = 0; i < 4; ++i) trainer.Run();
  trainer.step().Drain();
  TimeQueued(state, device, [&] { trainer.Run(); });
  const KeyStats& stats = trainer.step().Drain().keys().front();
  state.counters["nodes"] = static_cast<double>(stats.nodes);
  state.counters["capture_us"] = stats.setup_us[Phase::kCapture];
}

}  // namespace

void AddWorkloadBenchmarks(Device device) {
  for (const auto& [workload, batch] : {std::pair("mlp", 1),
                                        {"mlp", 32},
                                        {"mlp", 128},
                                        {"mlp", 1024},
                                        {"cnn", 64},
                                        {"cnn", 256},
                                        {"deep", 1},
                                        {"siamese", 8},
                                        {"rollout", 64},
                                        {"gpt", 8},
                                        {"lstm", 32}}) {
    benchmark::RegisterBenchmark(NameOn(device, std::string("step/") + workload).c_str(), Train,
                                 device, workload)
        ->Arg(batch)
        ->UseRealTime()
        ->Unit(benchmark::kMicrosecond);
  }
}

}  // namespace stepgraph::bench

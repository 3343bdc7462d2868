#include "run_info.h"

#include "stepgraph/internal/cli/console.h"
#include "stepgraph/ops/runtime.h"

namespace stepgraph::cli {
namespace {

std::string DataText(const Dataset& dataset) {
  if (dataset.train.columns.empty()) return "none";
  return dataset.origin.empty() ? "generated" : dataset.origin;
}

}  // namespace

RunInfo Describe(const Flags& flags, const Trainer& trainer) {
  const Model& model = trainer.model();
  RunInfo run{.name = flags.workload, .threads = CpuThreadLimit()};
  for (const auto& [name, value] : model.setup.settings) run.settings["set." + name] = value;
  run.settings.insert({{"data", DataText(model.dataset())},
                       {"batch", std::to_string(flags.batch)},
                       {"mode", flags.mode},
                       {"seed", std::to_string(trainer.seed())},
                       {"optimizer", flags.optimizer},
                       {"lr", NumberText(flags.learning_rate)},
                       {"schedule", flags.schedule},
                       {"accumulate", std::to_string(flags.accumulate)}});
  if (trainer.ranks().count() > 1) run.settings["ranks"] = std::to_string(trainer.ranks().count());
  return run;
}

}  // namespace stepgraph::cli

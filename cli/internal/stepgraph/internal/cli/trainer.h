#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "stepgraph/graph_cache/step.h"
#include "stepgraph/internal/cli/checkpoint.h"
#include "stepgraph/internal/cli/loader.h"
#include "stepgraph/internal/cli/setup.h"
#include "stepgraph/ops/optimizer.h"
#include "stepgraph/report/export.h"

namespace stepgraph::cli {

using Metrics = std::map<std::string, double>;

// The training driver behind train, sweep, check and graph. It owns the Model (a workload with its
// dataset on the host and its parameters on the device), the Optimizer, a Loader and a Step.
//
// Construction builds these from the flags, then loads --init or --resume. Each Run loads a batch
// and hands it to the Step, which returns once the work is queued. Body (forward, backward,
// all-reduce, update) runs only for eager steps and recordings, so whatever changes between
// steps enters as an input, like the learning rate, or as part of the key, like `update_due_`.
//
// The batch, the learning rate and the random draws follow from the seed and the step's number,
// which is why a run can resume. Under mpirun each rank has a Trainer with all of the weights.
class Trainer {
 public:
  // `usual_steps` applies if the flags give no length; 0 means one epoch.
  explicit Trainer(const Flags& flags, std::int64_t usual_steps = 0, const Ranks& ranks = {});

  // Queues step next_step(), which counts from 0.
  void Run();
  // Queues batch `number` on step(), or on another from NewStep, which trains the same model.
  Result RunBatch(Step& step, std::int64_t number);
  Step NewStep(Mode mode);
  // The loss and the accuracy over the validation and the test samples, as far as the workload and
  // the data have them. Before each batch `goes_on` hears how many are done, and of how many. If it
  // says no, there is no result.
  std::optional<Metrics> Evaluate(FunctionRef<bool(std::int64_t, std::int64_t)> goes_on);

  // The loss of a finished training step; NaN if the workload has none.
  double Loss(const Result& result) const;
  // How many terms that loss is the mean of, while the step is in flight or being reported.
  std::int64_t Terms(std::int64_t step) const;
  // The name of a tensor that would make a checkpoint useless, or empty. It waits for the device.
  std::string FirstNotFinite() const;
  // Every array that a step changes: the model's, the optimizer's and any accumulated gradients.
  State state() const;
  // Sums the ranks' accumulated gradients on rank 0, for a checkpoint. All ranks must call it.
  void GatherState() const;
  // Writes a checkpoint of the steps queued so far. Call GatherState first.
  void Save(const std::string& path) const;
  std::int64_t SkippedUpdates() const;
  // The name and the settings of the run, for its report.
  RunInfo Info();

  const Model& model() const { return model_; }
  const Ranks& ranks() const { return ranks_; }
  std::int64_t Rows(std::int64_t step) const { return loader_.Rows(step); }
  bool has_loss() const { return has_loss_; }
  Step& step() { return step_; }
  std::uint64_t seed() const { return *flags_.seed; }
  std::int64_t next_step() const { return static_cast<std::int64_t>(step_.random_position().step); }
  std::int64_t total_steps() const { return total_steps_; }
  std::int64_t steps_per_epoch() const { return loader_.batches_per_epoch(); }

 private:
  void Body(StepContext& c);
  void AllReduce(const Stream& stream, const Tensor& tensor) const;
  void RequireSameRun() const;
  RunState CheckpointState() const;
  Loader::Options LoaderOptions(bool shuffle, const Ranks& ranks = {}) const;

  Ranks ranks_;
  std::optional<Checkpoint> resumed_;  // Until it has been loaded.
  Flags flags_;
  Model model_;
  Optimizer optimizer_;
  Loader loader_;
  std::int64_t total_steps_;
  bool update_due_ = true;  // False for the steps of --accumulate that only add gradients.
  bool has_loss_ = false;
  std::string data_checksum_;        // Only if something will compare it.
  std::vector<std::int64_t> terms_;  // Of the latest steps, as a ring.
  Step step_;
};

}  // namespace stepgraph::cli

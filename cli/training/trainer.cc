#include "stepgraph/internal/cli/trainer.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <limits>
#include <set>
#include <thread>

#include "contents.h"
#include "devices.h"
#include "evaluation.h"
#include "stepgraph/graph_cache/region.h"
#include "stepgraph/internal/cli/console.h"
#include "stepgraph/internal/rank_report.h"
#include "stepgraph/internal/ranks_impl.h"
#include "stepgraph/internal/requested_reports.h"
#include "stepgraph/ops/autodiff.h"
#include "stepgraph/ops/elementwise.h"
#include "stepgraph/ops/runtime.h"

namespace stepgraph::cli {
namespace {

constexpr std::string_view kShare = "rank_share";  // The input that carries Loader::share().

std::optional<Checkpoint> OpenCheckpoint(const Flags& flags) {
  if (flags.resume.empty()) return std::nullopt;
  std::optional<Checkpoint> checkpoint(std::in_place, flags.resume);
  checkpoint->RequireSettings({{"workload", flags.workload}}, {});
  return checkpoint;
}

Flags WithSeed(Flags flags, const std::optional<Checkpoint>& resumed) {
  if (resumed && flags.seed && *flags.seed != resumed->seed()) {
    Warn(absl::StrFormat("--seed is ignored: a resumed run keeps its own, %d", resumed->seed()));
  }
  flags.seed = resumed ? resumed->seed() : flags.seed.value_or(0);
  return flags;
}

Device ConfigureOpsAndOpenDevice(const Flags& flags, const Ranks& ranks) {
  if (flags.threads) {
    SetCpuThreads(*flags.threads);
  } else if (ranks.count() > 1) {
    const int cores = static_cast<int>(std::thread::hardware_concurrency());
    SetCpuThreads(std::clamp(cores / ranks.impl()->local_count, 1, CpuThreadLimit()));
  }
  AllowTf32(flags.tf32);
  Require(flags.momentum == 0 || flags.optimizer == "sgd", "--momentum is for --optimizer sgd");
  return OpenDevice(flags.device, ranks.local_rank());
}

Optimizer::Options OptimizerOptions(const Flags& flags) {
  using Kind = Optimizer::Kind;
  const Kind adam = flags.optimizer == "adamw" ? Kind::kAdamW : Kind::kAdam;
  return {.kind = flags.optimizer == "sgd" ? Kind::kSgd : adam,
          .momentum = flags.momentum,
          .weight_decay = flags.weight_decay,
          .clip = flags.clip,
          .skip_nonfinite = flags.skip_nonfinite};
}

Options StepOptions(const Flags& flags, const char* name = "train") {
  const Mode with_graphs = flags.mode == "auto"     ? Mode::kAuto
                           : flags.mode == "update" ? Mode::kUpdate
                                                    : Mode::kGraph;
  return {.mode = flags.mode == "eager" ? Mode::kEager : with_graphs,
          .in_flight = flags.in_flight,
          .audit = flags.recurring_audits ? Audit::kRecurring : Audit::kOnce,
          .print = Say,
          .seed = *flags.seed,
          .buckets = flags.buckets,
          .name = name};
}

}  // namespace

Trainer::Trainer(const Flags& flags, std::int64_t usual_steps, const Ranks& ranks)
    : ranks_(ranks),
      resumed_(OpenCheckpoint(flags)),
      flags_(WithSeed(flags, resumed_)),
      model_(flags_, ConfigureOpsAndOpenDevice(flags, ranks)),
      optimizer_(model_.setup.parameters, OptimizerOptions(flags)),
      loader_(model_.dataset().train, LoaderOptions(!flags.no_shuffle, ranks)),
      total_steps_(flags.steps.value_or(flags.epochs || usual_steps == 0
                                            ? flags.epochs.value_or(1) * steps_per_epoch()
                                            : usual_steps)),
      terms_(static_cast<std::size_t>(flags.in_flight) + 2),
      step_(NewStep(StepOptions(flags_).mode)) {
  if (resumed_ || !flags.save.empty() || ranks.count() > 1) {
    data_checksum_ = Checksum().Add(model_.dataset().train).text();
  }
  if (!flags.init.empty()) LoadWeights(flags.init, model_.setup.parameters);
  if (resumed_) {
    const RunState run = CheckpointState();
    resumed_->RequireSettings(run.fixed, ranks.rank() == 0 ? run.tunable : Metadata());
    if (ranks.rank() == 0) resumed_->WarnOfOtherData(run.data);
    resumed_->Restore(run);
  }
  if (const std::string& path = resumed_ ? flags.resume : flags.init; !path.empty()) {
    const std::string tensor = FirstNotFinite();
    Require(tensor.empty(), "%s is of a run that diverged: \"%s\" is not finite", path, tensor);
  }
  // Ranks start from the same weights, but each offsets the seed to get its own random draws.
  step_.set_random_position({seed() + 0x9E3779B97F4A7C15 * static_cast<std::uint64_t>(ranks.rank()),
                             static_cast<std::uint64_t>(resumed_ ? resumed_->step() : 0)});
  resumed_.reset();
  RequireSameRun();
  // Saved gradients are already summed over the ranks, so only rank 0 may keep them.
  if (ranks.rank() > 0) model_.setup.parameters.ZeroGradients();
  stepgraph::internal::RequestedReports::Describe(Info());
}

// Ranks that were given other flags or files would drift apart without a sign.
void Trainer::RequireSameRun() const {
  if (ranks_.count() == 1) return;
  RunState run = CheckpointState();
  run.fixed.merge(run.tunable);
  run.fixed.insert(
      {{"seed", std::to_string(seed())},
       {"first step", std::to_string(next_step())},
       {"last step", std::to_string(total_steps_)},
       {"data with the checksum", run.data},
       {"weights with the checksum", Checksum().Add(state(), run.parameters.device()).text()},
       {"save", YesOrNo(!flags_.save.empty())},
       {"save-every", std::to_string(flags_.save_every.value_or(0))},
       {"trace", YesOrNo(!flags_.trace.empty())},
       {"device", run.parameters.device().backend() == Backend::kCuda ? "cuda" : "cpu"}});
  for (const auto& [name, value] : run.fixed) {
    const std::string mine = absl::StrFormat("%s %s", name, value);
    const std::string first = ranks_.impl()->Broadcast(mine, 0);
    Require(mine == first, "all ranks must run alike, but this one has %s, and rank 0 has %s", mine,
            first);
  }
}

void Trainer::Run() { RunBatch(step_, next_step()); }

Step Trainer::NewStep(Mode mode) {
  Options options = StepOptions(flags_);
  options.mode = mode;
  options.ranks = ranks_;
  options.time_regions = flags_.regions || ranks_.count() > 1;
  options.time_kernels = flags_.kernels;
  // A trace merges all ranks' recent steps, so they share the limit; the page draws 48 of them.
  options.recent_steps =
      std::max<std::size_t>(options.recent_steps / static_cast<std::size_t>(ranks_.count()), 48);
  options.time_copies = !flags_.trace.empty();
  return {model_.setup.parameters.device(), [this](StepContext& c) { Body(c); }, options};
}

Result Trainer::RunBatch(Step& step, std::int64_t number) {
  std::vector<Input>& inputs = loader_.Load(number);
  terms_[static_cast<std::size_t>(number) % terms_.size()] = loader_.terms();
  const double peak = flags_.learning_rate;
  inputs.emplace_back(
      "lr", flags_.schedule == "cosine" ? CosineSchedule(peak, number, total_steps_) : peak);
  if (ranks_.count() > 1) inputs.emplace_back(kShare, loader_.share());
  update_due_ = (number + 1) % flags_.accumulate == 0;
  return flags_.accumulate > 1 ? step.Run(inputs, {{"update", update_due_}}) : step.Run(inputs);
}

void Trainer::Body(StepContext& c) {
  const Parameters& parameters = model_.setup.parameters;
  const bool alone = ranks_.count() == 1;
  Tensor loss;
  Region(c.stream(), "forward", [&] {
    loss = model_.workload->Forward(c, /*training=*/true).loss;
    has_loss_ = loss.defined();
    if (has_loss_ && alone) c.Output("loss", loss);
    if (has_loss_ && !alone) loss = loss * c.Scalar(kShare);
  });
  if (!has_loss_) return;
  const bool accumulating = flags_.accumulate > 1;
  const bool updating = update_due_ && loss.requires_gradient();
  if (loss.requires_gradient()) {
    Region(c.stream(), "backward",
           [&] { Backward(loss, accumulating ? Gradients::kAdd : Gradients::kReplace); });
  }
  if (!alone) {
    Region(c.stream(), kAllReduceRegion, [&] {
      if (updating) AllReduce(c.stream(), parameters.gradients());
      AllReduce(c.stream(), loss);
    });
    c.Output("loss", loss);
  }
  if (!updating) return;
  Region(c.stream(), "update", [&] {
    optimizer_.Update(c.Scalar("lr"),
                      {.gradient_scale = 1 / static_cast<double>(flags_.accumulate)});
    if (accumulating) parameters.ZeroGradients();
  });
}

void Trainer::AllReduce(const Stream& stream, const Tensor& tensor) const {
  ranks_.AllReduce(stream, tensor.data(), tensor.elements());
}

std::optional<Metrics> Trainer::Evaluate(FunctionRef<bool(std::int64_t, std::int64_t)> goes_on) {
  return cli::Evaluate(model_, step_.stream(), StepOptions(flags_, "evaluate"),
                       LoaderOptions(/*shuffle=*/false), goes_on);
}

double Trainer::Loss(const Result& result) const {
  return has_loss_ ? result.Value("loss") : std::numeric_limits<double>::quiet_NaN();
}

std::int64_t Trainer::Terms(std::int64_t step) const {
  return has_loss_ ? terms_[static_cast<std::size_t>(step) % terms_.size()] : 0;
}

std::string Trainer::FirstNotFinite() const {
  const Parameters& parameters = model_.setup.parameters;
  const Device device = parameters.device();
  const State gradients = parameters.gradient_state();
  std::set<std::string> with_gradient;
  for (const NamedArray& entry : gradients.arrays()) with_gradient.insert(entry.name);
  device.Synchronize();
  const State model = parameters.state();
  for (const auto& [name, array] : model.arrays()) {
    // A buffer may be a mask of infinities.
    if (IsSpoilt(array, device, !with_gradient.contains("gradient." + name))) return name;
  }
  State rest = optimizer_.state();
  if (flags_.accumulate > 1 && !flags_.skip_nonfinite) rest.Add(gradients);
  for (const auto& [name, array] : rest.arrays()) {
    if (IsSpoilt(array, device, /*may_be_infinite=*/false)) return name;
  }
  return "";
}

State Trainer::state() const {
  return model_.setup.parameters.state().Add(CheckpointState().optimizer);
}

void Trainer::GatherState() const {
  if (ranks_.count() == 1 || flags_.accumulate == 1) return;
  AllReduce(step_.stream(), model_.setup.parameters.gradients());
  if (ranks_.rank() > 0) model_.setup.parameters.ZeroGradients();
}

void Trainer::Save(const std::string& path) const { SaveCheckpoint(path, CheckpointState()); }

std::int64_t Trainer::SkippedUpdates() const {
  return optimizer_.counts().ToHost<std::int64_t>().back();
}

RunInfo Trainer::Info() {
  const Dataset& dataset = model_.dataset();
  const std::string origin = dataset.origin.empty() ? "generated" : dataset.origin;
  RunInfo run{.name = flags_.workload, .threads = CpuThreadLimit()};
  run.settings = step_.ledger().details().settings;
  for (const auto& [name, value] : model_.setup.settings) run.settings["set." + name] = value;
  run.settings.insert({{"data", dataset.train.columns.empty() ? "none" : origin},
                       {"batch", std::to_string(flags_.batch)},
                       {"seed", std::to_string(seed())},
                       {"optimizer", flags_.optimizer},
                       {"lr", NumberText(flags_.learning_rate)},
                       {"schedule", flags_.schedule},
                       {"accumulate", std::to_string(flags_.accumulate)},
                       {"momentum", NumberText(flags_.momentum)},
                       {"weight_decay", NumberText(flags_.weight_decay)},
                       {"clip", NumberText(flags_.clip)},
                       {"skip_nonfinite", YesOrNo(flags_.skip_nonfinite)},
                       {"tf32", YesOrNo(flags_.tf32)},
                       {"shuffle", YesOrNo(!flags_.no_shuffle)},
                       {"channels", flags_.channels},
                       {"steps", std::to_string(total_steps_)},
                       {"save_every", std::to_string(flags_.save_every.value_or(0))},
                       {"csv", YesOrNo(!flags_.csv.empty())}});
  if (flags_.length_buckets) {
    run.settings["length_buckets"] = absl::StrJoin(*flags_.length_buckets, ",");
  }
  if (ranks_.count() > 1) run.settings["ranks"] = std::to_string(ranks_.count());
  return run;
}

RunState Trainer::CheckpointState() const {
  const Parameters& parameters = model_.setup.parameters;
  RunState run{parameters, optimizer_.state(), seed(), next_step()};
  run.data = data_checksum_;
  if (flags_.accumulate > 1) run.optimizer.Add(parameters.gradient_state());
  run.fixed = {{"workload", flags_.workload},
               {"optimizer", flags_.optimizer + (flags_.momentum > 0 ? " with momentum" : "")},
               {"batch", std::to_string(flags_.batch)},
               {"samples", std::to_string(model_.dataset().train.samples())},
               {"shuffle", YesOrNo(!flags_.no_shuffle)},
               {"accumulate", std::to_string(flags_.accumulate)}};
  for (const auto& [name, value] : model_.setup.settings) run.fixed["set." + name] = value;
  run.tunable = {{"lr", NumberText(flags_.learning_rate)},
                 {"momentum", NumberText(flags_.momentum)},
                 {"weight_decay", NumberText(flags_.weight_decay)},
                 {"clip", NumberText(flags_.clip)},
                 {"skip_nonfinite", YesOrNo(flags_.skip_nonfinite)},
                 {"schedule", flags_.schedule == "cosine"
                                  ? absl::StrFormat("cosine over %d steps", total_steps_)
                                  : flags_.schedule}};
  return run;
}

Loader::Options Trainer::LoaderOptions(bool shuffle, const Ranks& ranks) const {
  return {flags_.batch, shuffle ? flags_.seed : std::nullopt,
          flags_.length_buckets.value_or(flags_.buckets), ranks.rank(), ranks.count()};
}

}  // namespace stepgraph::cli

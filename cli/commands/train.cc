#include <chrono>
#include <iostream>
#include <utility>

#include "csv_log.h"
#include "own_file.h"
#include "progress.h"
#include "run_keeper.h"
#include "stepgraph/internal/buckets.h"
#include "stepgraph/internal/cli/commands.h"
#include "stepgraph/internal/cli/console.h"
#include "stepgraph/internal/cli/interrupt.h"
#include "stepgraph/internal/cli/output_files.h"
#include "stepgraph/internal/cli/trainer.h"
#include "stepgraph/internal/rank_report.h"
#include "stepgraph/internal/ranks_impl.h"
#include "stepgraph/ranks.h"
#include "stepgraph/report/export.h"

namespace stepgraph::cli {
namespace {

void PrintOutcome(const RunInfo& run, const Model& model, const Summary& summary) {
  std::cout << run.name;
  if (const std::int64_t count = model.setup.parameters.count()) {
    std::cout << ", " << Counted(static_cast<std::uint64_t>(count), "parameter");
  }
  if (const Dataset& dataset = model.dataset(); !dataset.train.columns.empty()) {
    std::cout << ", " << Counted(static_cast<std::uint64_t>(dataset.train.samples()), "sample")
              << (dataset.origin.empty() ? " of generated data"
                                         : " from " + Printable(dataset.origin));
  }
  std::cout << '\n' << summary << '\n' << "trained in " << DurationText(run.wall_s * 1e6);
  const auto print = [&](const char* metric, const char* label, double scale, const char* unit) {
    if (const auto found = run.metrics.find(metric); found != run.metrics.end()) {
      std::cout << absl::StrFormat(", %s %.4g%s", label, found->second * scale, unit);
    }
  };
  print("train_loss", "training loss", 1, "");
  print("skipped_updates", "skipped updates", 1, "");
  print("validation_loss", "validation loss", 1, "");
  print("validation_accuracy", "validation accuracy", 100, "%");
  print("test_loss", "test loss", 1, "");
  print("test_accuracy", "test accuracy", 100, "%");
  std::cout << '\n' << std::flush;
}

// Ranks must all stop after the same step, so each step tells them whether any wants to.
bool ShouldStop(const Ranks& ranks, bool wants_to) {
  if (ranks.count() == 1) return wants_to;
  ranks.impl()->wants_to_stop = wants_to;
  return ranks.impl()->stopping;
}

// Queues the steps that are left, unless told to stop, and waits for them. Rank 0 has the keeper.
void RunSteps(const Flags& flags, Trainer& trainer, RunKeeper* keeper) {
  while (trainer.next_step() < trainer.total_steps() &&
         !ShouldStop(trainer.ranks(), Interrupt::requested() || (keeper && keeper->failed()))) {
    trainer.Run();
    if (keeper) keeper->CheckIfInDoubt();
    const std::int64_t done = trainer.next_step();
    if (!flags.save_every || done % *flags.save_every != 0 || done == trainer.total_steps())
      continue;
    trainer.step().Drain();  // So that the CSV file is never behind the checkpoint.
    trainer.GatherState();
    if (keeper) keeper->CheckAndSave();
  }
  trainer.step().Drain();
}

// RunSteps, with each finished step added to the CSV file, the loss curve and the progress bar.
void RunAndLog(const Flags& flags, Trainer& trainer, RunKeeper& keeper, RunInfo& run) {
  const std::int64_t first = trainer.next_step();
  CsvLog csv(first < trainer.total_steps() ? flags.csv : "", first);
  if (first >= trainer.total_steps()) {
    Warn(
        absl::StrFormat("the checkpoint is at step %d, so nothing is left of %d: --steps and "
                        "--epochs count from the start",
                        first, trainer.total_steps()));
  }
  Progress progress(first, trainer.total_steps(), trainer.steps_per_epoch());
  double loss_sum = 0;
  std::int64_t summed = 0;
  trainer.step().OnStep([&](StepRecord record, const Result& result) {
    record.step += static_cast<std::uint64_t>(first);
    const auto step = static_cast<std::int64_t>(record.step);
    if (trainer.ranks().count() > 1) record.batch = trainer.Rows(step - 1);
    const double loss = trainer.Loss(result);
    const std::int64_t terms = trainer.Terms(step - 1);
    keeper.Try([&] { csv.Add(record, loss); });
    progress.Add(step, loss, terms);
    if (terms == 0) return;
    keeper.NoteLoss(step, loss);
    // The curve has at most 500 points, each the mean of the steps since the last.
    loss_sum += loss;
    if (++summed > (trainer.total_steps() - first) / 500) {
      run.losses.emplace_back(record.step,
                              std::exchange(loss_sum, 0) / static_cast<double>(summed));
      summed = 0;
    }
  });
  const auto begin = std::chrono::steady_clock::now();
  try {
    RunSteps(flags, trainer, &keeper);
  } catch (const std::exception&) {
    // Other ranks could not follow a rescue, and a first step has nothing to rescue.
    if (trainer.ranks().count() > 1 || trainer.next_step() == first) throw;
    keeper.Try([] { throw; });
    keeper.Try([&] { trainer.step().Drain(); });
    Say(absl::StrFormat("stopping after step %d, as the next one failed", trainer.next_step()));
  }
  trainer.step().OnStep(nullptr);
  run.wall_s = std::chrono::duration<double>(std::chrono::steady_clock::now() - begin).count();
  if (trainer.has_loss()) run.metrics["train_loss"] = progress.mean_loss();
}

// Without --advise-buckets, advice is given only if it would have saved over 5% of the time.
void AddBucketAdvice(const Flags& flags, Summary& summary) {
  constexpr int kUsualBuckets = 4;
  const std::optional<BucketAdvice> advice =
      flags.buckets.empty() ? AdviseBuckets(summary, flags.advise.value_or(kUsualBuckets))
                            : std::nullopt;
  if (advice && (flags.advise || advice->predicted_us < 0.95 * advice->measured_us)) {
    summary.notes.push_back(advice->ToString());
  } else if (flags.advise) {
    summary.notes.emplace_back(
        "There is no advice on buckets: it needs a run without them, with graphs of at least two "
        "sizes.");
  }
}

// Returns false if it was interrupted.
bool EvaluateInto(RunInfo& run, Trainer& trainer) {
  EvaluationProgress progress;
  std::optional<Metrics> metrics = trainer.Evaluate([&](std::int64_t done, std::int64_t total) {
    progress.Show(done, total);
    return !Interrupt::requested();
  });
  if (metrics) run.metrics.merge(*metrics);
  if (!metrics) Say("interrupted while evaluating, so the report has no test results");
  return metrics.has_value();
}

// Every rank must call this, to send rank 0 what it will write. Returns the trace, if wanted.
std::string GatherOnFirstRank(const Flags& flags, Trainer& trainer, Summary& summary,
                              RunInfo& run) {
  if (!flags.save.empty()) trainer.GatherState();
  CompareRanks(trainer.ranks(), summary, run);
  return flags.trace.empty() ? "" : TraceOfRanks(trainer.ranks(), trainer.step().ledger());
}

// Rank 0, or the only process. It alone writes files, evaluates the model and prints the report.
Exit TrainOnFirstRank(const Flags& flags, const Ranks& ranks) {
  RequireWritableOutputs(flags);
  OwnFile json_file(flags.json);
  OwnFile html_file(flags.html);
  OwnFile trace_file(flags.trace);
  Trainer trainer(flags, 0, ranks);
  const Model& model = trainer.model();
  RunInfo run = trainer.Info();
  const Interrupt interrupt;
  RunKeeper keeper(flags, trainer);
  RunAndLog(flags, trainer, keeper, run);
  const bool finished = trainer.next_step() >= trainer.total_steps();
  bool interrupted = !finished && !keeper.failed();
  if (interrupted) {
    Say(absl::StrFormat("interrupted after step %d%s", trainer.next_step(),
                        flags.save.empty() ? "; nothing is saved without --save" : ""));
  }
  if (flags.skip_nonfinite) {
    keeper.Try(
        [&] { run.metrics["skipped_updates"] = static_cast<double>(trainer.SkippedUpdates()); });
  }
  Summary summary = Summarize(trainer.step().ledger());
  std::string trace = GatherOnFirstRank(flags, trainer, summary, run);
  if (ranks.count() == 1) AddBucketAdvice(flags, summary);
  keeper.CheckAndSave();
  if (finished && !keeper.diverged()) {
    keeper.Try([&] { interrupted = !EvaluateInto(run, trainer); });
  }
  const SavedReport report{"the report", ToJson(summary, run)};
  const auto write = [&](OwnFile& file, FunctionRef<std::string()> text) {
    keeper.Try([&] { file.Write([&](const std::string& path) { WriteFile(path, text()); }); });
  };
  write(json_file, [&] { return report.json; });
  write(html_file, [&] { return ToHtml(report); });
  write(trace_file, [&] { return std::move(trace); });
  PrintOutcome(run, model, summary);
  keeper.ThrowFailure();
  if (ranks.count() > 1) ranks.impl()->AwaitFirst();
  return interrupted ? Exit::kInterrupted : Exit::kSuccess;
}

Exit TrainOnOtherRank(const Flags& flags, const Ranks& ranks) {
  PrefixLinesWithRank(ranks.rank());
  Trainer trainer(flags, 0, ranks);
  const Interrupt interrupt;
  RunSteps(flags, trainer, nullptr);
  Summary summary = Summarize(trainer.step().ledger());
  RunInfo run;
  GatherOnFirstRank(flags, trainer, summary, run);
  ranks.impl()->AwaitFirst();
  return trainer.next_step() < trainer.total_steps() ? Exit::kInterrupted : Exit::kSuccess;
}

}  // namespace

Exit Train(const Flags& flags) {
  const Ranks ranks = JoinRanks(std::chrono::seconds(flags.timeout_s));
  return ranks.rank() == 0 ? TrainOnFirstRank(flags, ranks) : TrainOnOtherRank(flags, ranks);
}

}  // namespace stepgraph::cli

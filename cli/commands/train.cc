#include <chrono>
#include <exception>
#include <fstream>
#include <functional>
#include <iostream>
#include <utility>

#include "progress.h"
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
  print("test_loss", "test loss", 1, "");
  print("test_accuracy", "test accuracy", 100, "%");
  std::cout << '\n';
}

// Written as the steps finish, so that a run that dies leaves its rows.
class CsvLog {
 public:
  explicit CsvLog(const std::string& path) : path_(path) {
    if (path.empty()) return;
    file_.open(path);
    file_ << CsvHeader();
  }

  void Add(const StepRecord& record, double loss) {
    if (file_.is_open()) file_ << CsvRow(record, loss);
  }

  void Close() {
    if (path_.empty()) return;
    file_.close();
    if (file_.fail()) Fail(ErrorCode::kIo, "cannot write all of %s: is the disk full?", path_);
  }

 private:
  std::string path_;
  std::ofstream file_;
};

// Ranks must all stop after the same step, so each step tells them whether any was interrupted.
bool ShouldStop(const Ranks& ranks) {
  if (ranks.count() == 1) return Interrupt::requested();
  ranks.impl()->wants_to_stop = Interrupt::requested();
  return ranks.impl()->stopping;
}

// Queues the steps that are left, unless interrupted, and waits for them.
void RunSteps(const Flags& flags, Trainer& trainer) {
  while (trainer.next_step() < trainer.total_steps() && !ShouldStop(trainer.ranks())) {
    trainer.Run();
    const std::int64_t done = trainer.next_step();
    if (!flags.save_every || done % *flags.save_every != 0 || done == trainer.total_steps())
      continue;
    trainer.GatherState();
    if (trainer.ranks().rank() == 0) trainer.Save(flags.save);
  }
  trainer.step().Drain();
}

// RunSteps, with each finished step added to the CSV file, the loss curve and the progress bar.
void RunAndLog(const Flags& flags, Trainer& trainer, CsvLog& csv, RunInfo& run) {
  const std::int64_t first = trainer.next_step();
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
    if (trainer.ranks().count() > 1)
      record.batch = trainer.Rows(static_cast<std::int64_t>(record.step) - 1);
    const double loss = trainer.Loss(result);
    csv.Add(record, loss);
    // The curve has at most 500 points, each the mean of the steps since the last.
    loss_sum += loss;
    if (trainer.has_loss() && ++summed > (trainer.total_steps() - first) / 500) {
      run.losses.emplace_back(record.step,
                              std::exchange(loss_sum, 0) / static_cast<double>(summed));
      summed = 0;
    }
    progress.Add(static_cast<std::int64_t>(record.step), loss,
                 trainer.has_loss() ? std::max<std::int64_t>(record.batch, 1) : 0);
  });
  const auto begin = std::chrono::steady_clock::now();
  RunSteps(flags, trainer);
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

// So that one output that fails does not lose the others. Throws the first error, at the end.
void RunAllDespiteErrors(std::initializer_list<std::function<void()>> tasks) {
  std::exception_ptr failure;
  for (const std::function<void()>& task : tasks) {
    try {
      task();
    } catch (const Error& error) {
      if (failure) Say(std::string("error: ") + error.what());
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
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
  Trainer trainer(flags, 0, ranks);
  const Model& model = trainer.model();
  RunInfo run = trainer.Info();
  CsvLog csv(flags.csv);
  const Interrupt interrupt;
  RunAndLog(flags, trainer, csv, run);
  const bool interrupted = trainer.next_step() < trainer.total_steps();
  if (interrupted) {
    Say(absl::StrFormat("interrupted after step %d%s", trainer.next_step(),
                        flags.save.empty() ? "; nothing is saved without --save" : ""));
  }
  if (flags.skip_nonfinite) {
    run.metrics["skipped_updates"] = static_cast<double>(trainer.SkippedUpdates());
  }
  Summary summary = Summarize(trainer.step().ledger());
  const std::string trace = GatherOnFirstRank(flags, trainer, summary, run);
  if (ranks.count() == 1) AddBucketAdvice(flags, summary);
  RunAllDespiteErrors({[&] {
                         if (!flags.save.empty()) trainer.Save(flags.save);
                       },
                       [&] { csv.Close(); },
                       [&] {
                         if (!interrupted) run.metrics.merge(*trainer.Evaluate([](auto...) { return true; }));
                       },
                       [&] { WriteReports(flags, {"the report", ToJson(summary, run)}); },
                       [&] {
                         if (!flags.trace.empty()) WriteFile(flags.trace, trace);
                       },
                       [&] { PrintOutcome(run, model, summary); }});
  if (ranks.count() > 1) ranks.impl()->AwaitFirst();
  return interrupted ? Exit::kInterrupted : Exit::kSuccess;
}

Exit TrainOnOtherRank(const Flags& flags, const Ranks& ranks) {
  PrefixLinesWithRank(ranks.rank());
  Trainer trainer(flags, 0, ranks);
  const Interrupt interrupt;
  RunSteps(flags, trainer);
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

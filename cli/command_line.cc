#include <CLI/CLI.hpp>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <fcntl.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <functional>
#include <iostream>
#include <limits>
#include <new>
#include <system_error>
#include <type_traits>

#include "stepgraph/internal/cli/commands.h"
#include "stepgraph/internal/cli/console.h"
#include "stepgraph/internal/cli/output_files.h"
#include "stepgraph/internal/cli/parse.h"
#include "stepgraph/internal/machine.h"
#include "training/registry.h"

namespace stepgraph::cli {
namespace {

constexpr std::int64_t kMaxSteps = 1'000'000'000'000;

// Adds flags to one command, under a heading. The help shows a target's initial value as the
// default. We parse numbers ourselves, because CLI11 would read 010 as octal.
class FlagGroup {
 public:
  FlagGroup(CLI::App& command, std::string heading)
      : command_(command), heading_(std::move(heading)) {}

  template <typename T>
  CLI::Option* Integer(const std::string& name, T& target, std::int64_t least, std::int64_t most,
                       const std::string& help) {
    CLI::Option* option = Add(name, "N", help, [=, &target](const std::string& text) {
      target = static_cast<T>(ParseInteger(name, text, least, most));
    });
    if constexpr (std::is_integral_v<T>) option->default_str(std::to_string(target));
    return option;
  }

  void Real(const std::string& name, double& target, double most, const std::string& help) {
    const auto take = [=, &target](const std::string& text) {
      target = ParseReal(name, text, 0, most);
    };
    Add(name, "X", help, take)->default_str(NumberText(target));
  }

  // If the flag is repeated, only the value that counts is checked: CLI11 gives that one index 0.
  void Choice(const std::string& name, std::string& target, const std::vector<std::string>& choices,
              const std::string& help) {
    Add(name, absl::StrJoin(choices, "|"), help,
        [&target](const std::string& text) { target = text; })
        ->check(CLI::IsMember(choices).description("").application_index(0))
        ->default_str(target);
  }

  CLI::Option* Path(const std::string& name, std::string& target, const std::string& help) {
    return Add(name, "PATH", help, [=, &target](const std::string& text) {
      Require(!text.empty(), "%s needs a path", name);
      target = text;
    });
  }

  // A path, for which "-" is a standard stream.
  CLI::Option* PathOr(const char* stream, const std::string& name, std::string& target,
                      const std::string& help) {
    return Path(name, target, help)->transform([=](const std::string& text) {
      return text == "-" ? std::string(stream) : text;
    });
  }
  void Report(const std::string& name, std::string& target, const std::string& help) {
    PathOr(kStandardOutput, name, target, help);
  }

  CLI::Option* Add(const std::string& name, const std::string& value, const std::string& help,
                   const std::function<void(const std::string&)>& take) {
    return command_.add_option_function<std::string>(name, take, help)
        ->type_name(value)
        ->group(heading_)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  }

  void Repeated(const std::string& name, const std::string& value, std::vector<std::string>& target,
                const std::string& help) {
    CLI::Option* option = Add(name, value, help, [](const std::string& /*last*/) {});
    option->each([&target](const std::string& text) { target.push_back(text); });
    option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }

  void Switch(const std::string& name, bool& target, const std::string& help) {
    command_.add_flag(name, target, help)->group(heading_);
  }

 private:
  CLI::App& command_;
  std::string heading_;
};

std::string WorkloadList() {
  std::string list = "Workloads, with the options that --set takes:";
  for (const Registered& workload : Workloads()) {
    absl::StrAppendFormat(&list, "\n  %-9s %s", workload.name, workload.summary);
  }
  return list;
}

// The flags of every command that runs a workload.
CLI::App& AddWorkloadCommand(CLI::App& app, const std::string& name, const std::string& help,
                             Flags& flags) {
  CLI::App& command = *app.add_subcommand(name, help)->footer(WorkloadList());
  command.add_option("workload", flags.workload, "One of those listed below")
      ->required(flags.command.empty())
      ->type_name("");
  FlagGroup(command, "Options")
      .Repeated("--set", "NAME=VALUE", flags.settings, "An option of the workload");

  FlagGroup engine(command, "Engine");
  engine.Add("--device", "auto|cpu|cuda[:N]", "By default a GPU if there is one",
             [&](const std::string& text) { flags.device = text; });
  engine.Choice("--mode", flags.mode, {"graph", "eager", "auto", "update"},
                "Replay graphs, launch every kernel, keep the faster, or patch on every step");
  engine.Integer("--in-flight", flags.in_flight, 1, 1024, "Steps queued before the host waits");
  engine.Integer("--seed", flags.seed, 0, std::numeric_limits<std::int64_t>::max(),
                 "Of weights, data order and random draws (0)");
  engine.Integer("--threads", flags.threads, 1, 1024, "For ops on the CPU (all cores)");
  engine.Switch("--tf32", flags.tf32, "Let a GPU multiply matrices with about three digits");

  FlagGroup data(command, "Data");
  data.PathOr("/dev/stdin", "--data", flags.data,
              "Safetensors, .npy, .npz, CSV, IDX, text, tokens, or a folder (generated data)");
  data.Repeated("--map", "INPUT=NAME", flags.mapped,
                "The array or column of an input, as in y=price");
  data.Choice("--channels", flags.channels, {"auto", "first", "last"},
              "Where the images have theirs");
  data.Integer("--batch", flags.batch, 1, kMaxSize, "Samples in a step");
  CLI::Option* epochs =
      data.Integer("--epochs", flags.epochs, 1, kMaxSteps / kMaxSize * 16, "Passes over the data");
  data.Integer("--steps", flags.steps, 1, kMaxSteps, "Steps to run")->excludes(epochs);
  data.Switch("--no-shuffle", flags.no_shuffle, "Take the samples in the file's order");
  data.Add("--buckets", "N,N,...", "Pad each batch to one of these sizes",
           [&](const std::string& text) { flags.buckets = ParseSizes("--buckets", text); });
  data.Add("--length-buckets", "N,N,...", "Pad sequences to one of these lengths (as --buckets)",
           [&](const std::string& text) {
             flags.length_buckets = ParseSizes("--length-buckets", text);
           });

  constexpr double kHuge = 1e30;
  FlagGroup training(command, "Training");
  training.Choice("--optimizer", flags.optimizer, {"adam", "adamw", "sgd"},
                  "As PyTorch defines them");
  training.Real("--lr", flags.learning_rate, kHuge, "Learning rate");
  training.Real("--momentum", flags.momentum, 1, "Of sgd");
  training.Real("--weight-decay", flags.weight_decay, kHuge, "As the optimizer defines it");
  training.Choice("--schedule", flags.schedule, {"constant", "cosine"}, "Of the learning rate");
  training.Real("--clip", flags.clip, kHuge,
                "The largest norm of all gradients together; 0 is no limit");
  training.Integer("--accumulate", flags.accumulate, 1, kMaxSize,
                   "Steps whose gradients make one update");
  training.Switch("--skip-nonfinite", flags.skip_nonfinite,
                  "Make no update from an infinite or NaN gradient");
  training.Path("--init", flags.init, "Start from these weights");
  return command;
}

// A workload's flags would do nothing to another program.
Exit SweepOwnCommand(const CLI::App& sweep, const Flags& flags) {
  for (const CLI::Option* option : sweep.parse_order()) {
    Require(option->get_group() == "Sweep" && option->get_name() != "--cold-cache",
            "%s does not go with a command to sweep: give the command its own flags after --",
            option->get_positional() ? "a workload" : option->get_name());
  }
  return SweepCommand(flags);
}

Exit Run(int argc, const char* const* argv) {
  CLI::App app(
      "Records a training step once per shape, replays it, and shows where its time goes.");
  app.set_version_flag("--version", "stepgraph " STEPGRAPH_VERSION);
  app.require_subcommand(0, 1);
  app.footer(
      "Exit status: 0; 1 if check or compare finds something; 2 for bad usage or input; 3 for a "
      "failure while running.");
  Flags flags;
  // What follows -- is another program's, whatever it looks like. For a sweep, one word alone
  // with no place for the value is a workload.
  const auto* const dashes = std::find(argv, argv + argc, std::string_view("--"));
  const std::string_view first = argc > 1 ? argv[1] : "";
  const auto words_after = argv + argc - dashes - 1;
  if ((first == "profile" && words_after >= 0) ||
      (first == "sweep" &&
       (words_after > 1 || (words_after == 1 && absl::StrContains(dashes[1], '{'))))) {
    flags.command.assign(dashes + 1, argv + argc);
    argc = static_cast<int>(dashes - argv);
  }

  CLI::App& train = AddWorkloadCommand(
      app, "train", "Train (1 epoch by default), then print where the time went", flags);
  FlagGroup output(train, "Output");
  CLI::Option* save =
      output.Path("--save", flags.save, "Write a checkpoint, at the end or when interrupted");
  output.Integer("--save-every", flags.save_every, 1, kMaxSteps, "Also after every N steps")
      ->needs(save);
  FlagGroup(train, "Engine")
      .Integer("--timeout", flags.timeout_s, 1, 1'000'000,
               "Under mpirun: seconds to wait for another rank");
  FlagGroup(train, "Training")
      .Path("--resume", flags.resume, "Go on from this checkpoint")
      ->excludes("--init");
  output.Report("--json", flags.json, "Write the report");
  output.Report("--csv", flags.csv, "Write a row for each step");
  output.Report("--html", flags.html, "Write the report as a page");
  output.Report("--trace", flags.trace, "Write the last 4,096 steps for Perfetto");
  output.Switch("--regions", flags.regions, "Time forward, backward and update");
  output.Switch("--kernels", flags.kernels, "Time each kernel of the replays");
  output.Integer("--advise-buckets", flags.advise, 1, 64,
                 "Say which N buckets would have served best");

  CLI::App& sweep =
      AddWorkloadCommand(app, "sweep",
                         "Time graph and eager steps over a range, and diagnose the curve. For any "
                         "program: sweep --vary NAME=N,N,... -- COMMAND {NAME}...",
                         flags);
  FlagGroup sweeping(sweep, "Sweep");
  sweeping
      .Add("--vary", "NAME=N,N,...", "batch, or an option of the workload",
           [&](const std::string& text) { flags.vary = text; })
      ->required();
  sweeping.Real("--budget", flags.budget_s, 1e6,
                "Seconds to go on for while the intervals are wide");
  sweeping.Switch("--cold-cache", flags.cold_cache,
                  "Flush the device's cache before each gated step");
  sweeping.Add("--cache", "NAME", "Of a command: this cache, and not the one with the most steps",
               [&](const std::string& text) { flags.cache = text; });
  sweeping.Report("--json", flags.json, "Write the report");
  sweeping.Report("--html", flags.html, "Write the report as a page");

  CLI::App& graph = AddWorkloadCommand(app, "graph", "List the nodes of a step's graph", flags);
  FlagGroup(graph, "Output").Report("--dot", flags.dot, "Write the graph for Graphviz");

  CLI::App& compare = *app.add_subcommand(
      "compare", "Say what got slower between reports, or between two commands");
  compare.add_option("reports", flags.reports, "OLD.json NEW.json");
  compare.add_option("--before", flags.before, "Reports of several runs of the old")
      ->type_name("PATH");
  compare.add_option("--after", flags.after, "And of the new")->type_name("PATH");
  FlagGroup comparing(compare, "Commands in alternation");
  comparing.Switch("--run", flags.run_commands,
                   "Take two shell commands in place of the reports, and run them in turn");
  comparing
      .Integer("--pairs", flags.most_pairs, 1, 1000, "Stop after so many, even if still unsure")
      ->needs("--run");
  CLI::App& report = *app.add_subcommand("report", "Turn a JSON report into a page");
  report.add_option("report", flags.reports, "RUN.json")->required()->expected(1);
  FlagGroup(report, "Options")
      .PathOr(kStandardOutput, "--html", flags.html, "Where to write it")
      ->required();

  CLI::App& profile = *app.add_subcommand(
      "profile",
      "Run any program that uses stepgraph under Nsight: profile [OPTIONS] -- COMMAND...");
  FlagGroup profiling(profile, "Options");
  profiling.Add("--steps", "A:B", "Only these steps, counted from 1",
                [&](const std::string& text) { flags.profiled_steps = text; });
  profiling.Add("--cache", "NAME", "Only the cache of this name",
                [&](const std::string& text) { flags.cache = text; });
  profiling.Choice("--tool", flags.tool, {"auto", "nsys", "ncu", "trace"},
                   "By default nsys if it is installed, or else trace");
  profiling.Path("--output", flags.output, "Where the tool writes");
  profiling.Repeated("--tool-flag", "FLAG", flags.tool_flags,
                     "One more word for nsys or ncu, as in --tool-flag=--sample=none");

  const CLI::App& check = AddWorkloadCommand(
      app, "check",
      "Prove that replay equals eager (100 steps by default), or name where it departs", flags);
  const CLI::App& doctor =
      *app.add_subcommand("doctor", "Show the devices, and try a capture on each");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return Exit::kSuccess;
  } catch (const CLI::ParseError& error) {
    Reject("%s (see --help)", error.what());
  }
  if (train.parsed()) return Train(flags);
  if (sweep.parsed())
    return flags.command.empty() ? RunSweep(flags) : SweepOwnCommand(sweep, flags);
  if (graph.parsed()) return ListGraph(flags);
  if (compare.parsed()) return CompareReports(flags);
  if (report.parsed()) return RenderReport(flags);
  if (profile.parsed()) return Profile(flags);
  if (check.parsed()) return Check(flags);
  if (doctor.parsed()) return Doctor();
  std::cerr << app.help();
  return Exit::kBadInput;
}

}  // namespace

int Main(int argc, const char* const* argv) {
  // So that a write beyond `ulimit -f` fails with a message, as one to a full disk does.
  std::signal(SIGXFSZ, SIG_IGN);
  // glibc would reserve 64 MiB for each thread's heap, and leave the libraries too little.
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    mallopt(M_ARENA_MAX, 1);
  }
  // The next file to be opened would take a closed stream's number, and get its messages.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
  Exit status = Exit::kFailure;
  try {
    status = Run(argc, argv);
    if (!std::cout.flush() && status != Exit::kInterrupted) {
      Fail(ErrorCode::kIo, "cannot write to standard output");
    }
  } catch (const Error& error) {
    Say(std::string("error: ") + error.what());
    const bool bad_input =
        error.code() == ErrorCode::kInvalidArgument || error.code() == ErrorCode::kUnavailable;
    status = bad_input ? Exit::kBadInput : Exit::kFailure;
  } catch (const std::bad_alloc&) {
    Say("error: out of memory on the host: " + stepgraph::internal::MemoryLimitText());
  } catch (const std::system_error& error) {
    const bool is_thread = error.code() == std::errc::resource_unavailable_try_again;
    Say(is_thread ? "error: cannot start a thread, for lack of memory or by ulimit -u: " +
                        stepgraph::internal::MemoryLimitText()
                  : std::string("error: ") + error.what());
  } catch (const std::exception& error) {
    Say(std::string("error: ") + error.what());
  }
  return static_cast<int>(status);
}

}  // namespace stepgraph::cli

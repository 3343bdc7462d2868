#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace stepgraph::cli {

// The command line, with each value in its range. An empty path was not given.
struct Flags {
  std::string workload;
  std::vector<std::string> settings;

  std::string device = "auto";
  std::string mode = "graph";
  int in_flight = 4;
  bool recurring_audits = true;  // It has no flag. Sweeps and benchmarks turn it off.
  std::optional<std::uint64_t> seed;
  std::optional<int> threads;
  bool tf32 = false;
  std::int64_t timeout_s = 300;

  std::string data;
  std::vector<std::string> mapped;  // Each is INPUT=NAME.
  std::string channels = "auto";
  std::int64_t batch = 128;
  std::optional<std::int64_t> epochs;
  std::optional<std::int64_t> steps;
  bool no_shuffle = false;
  std::vector<std::int64_t> buckets;
  std::optional<std::vector<std::int64_t>> length_buckets;

  std::string optimizer = "adam";
  double learning_rate = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  std::string schedule = "constant";
  double clip = 0;
  std::int64_t accumulate = 1;
  bool skip_nonfinite = false;

  std::string init;
  std::string resume;
  std::string save;
  std::optional<std::int64_t> save_every;
  std::string json;
  std::string csv;
  std::string html;
  std::string trace;
  std::string dot;
  bool regions = false;
  bool kernels = false;
  std::optional<int> advise;

  std::string vary;
  double budget_s = 20;
  bool cold_cache = false;

  std::vector<std::string> reports;  // The saved reports that `compare` or `report` reads.
  std::vector<std::string> before;   // Or several runs of each side.
  std::vector<std::string> after;
  bool run_commands = false;  // Then `reports` holds two commands.
  int most_pairs = 40;

  std::string tool = "auto";
  std::string profiled_steps;  // "A:B"
  std::string output;
  std::vector<std::string> tool_flags;
  std::vector<std::string> command;
  std::string cache;  // Which of that program's caches is meant.
};

}  // namespace stepgraph::cli

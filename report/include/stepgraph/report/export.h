#pragma once

/// @file
/// JSON and CSV, in the formats that docs/timing.md describes.

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "stepgraph/report/summary.h"

namespace stepgraph {

/// What a report says besides the ledger.
///
/// @code
/// const sg::RunInfo run{.name = "mine", .metrics = {{"test_loss", 0.31}}};
/// std::ofstream("run.json") << sg::ToJson(sg::Summarize(cache.Drain()), run);
/// @endcode
///
/// It throws nothing.
struct RunInfo {
  std::string name;                       ///< The title of the report.
  double wall_s = 0;                      ///< The run's length, or 0 to take the ledger's.
  int threads = 0;                        ///< That CPU ops may use; 0 if there are no such ops.
  std::map<std::string, double> metrics;  ///< Results by name, such as "test_loss".
  std::map<std::string, std::string> settings;       ///< What `compare` lists if it differs.
  std::vector<std::pair<double, double>> losses;     ///< Steps and losses, to plot.
  std::vector<std::map<std::string, double>> ranks;  ///< Each rank's times, if there are several.
};

/// The report that ToHtml, Compare and the commands read.
std::string ToJson(const Summary& summary, const RunInfo& run = {});

/// The names of the columns, and a newline.
std::string CsvHeader();
/// One step's row, and a newline. Write it from OnStep, to have all rows however long the run is.
std::string CsvRow(const StepRecord& record, double loss);

}  // namespace stepgraph

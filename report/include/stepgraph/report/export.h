#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "stepgraph/report/summary.h"

// The formats are described in docs/timing.md.
namespace stepgraph {

// What a report says besides the ledger.
struct RunInfo {
  std::string name;
  double wall_s = 0;
  int threads = 0;  // That CPU ops may use; 0 if there are no such ops.
  std::map<std::string, double> metrics;
  std::map<std::string, std::string> settings;
  std::vector<std::pair<double, double>> losses;     // Steps and losses, to plot.
  std::vector<std::map<std::string, double>> ranks;  // Each rank's times, if there are several.
};

// The report that ToHtml, Compare and the commands read.
std::string ToJson(const Summary& summary, const RunInfo& run = {});

// Each ends with a newline. Write a row from OnStep, to have all of them however long the run is.
std::string CsvHeader();
std::string CsvRow(const StepRecord& record, double loss);

}  // namespace stepgraph

#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "stepgraph/report/export.h"
#include "stepgraph/report/saved.h"

namespace stepgraph {

// One value of the swept parameter.
struct SweepPoint {
  double value = 0;
  std::string error;  // If it could not be run. The rest is then unset.
  KeyStats stats;
  std::size_t memory_bytes = 0;
  // A measurement from each round, in microseconds, by the names in docs/profiling.md.
  std::map<std::string, std::vector<double>> rounds;
};

struct Sweep {
  std::string parameter;
  DeviceInfo device;
  std::vector<SweepPoint> points;
  std::vector<std::string> notes;  // On the method.
};

// Half the width of the median's 95% interval, as a fraction of the median; NaN under 3 rounds.
double RelativeInterval(const std::vector<double>& rounds);

// The sweep's report, to which this adds intervals, speed-ups and the diagnosis.
std::string ToJson(const Sweep& sweep, const RunInfo& run = {});

// The table and the diagnosis of that JSON.
std::string SweepText(const SavedReport& report);

}  // namespace stepgraph

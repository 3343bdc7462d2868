#include <absl/strings/str_format.h>

#include <cmath>

#include "stepgraph/report/export.h"

namespace stepgraph {

std::string CsvHeader() {
  std::string header = "step,batch,mode,loss";
  for (const Phase phase : kPhases) absl::StrAppendFormat(&header, ",%s_us", Name(phase));
  return header + ",begin_us,starved,key_id\n";
}

std::string CsvRow(const StepRecord& record, double loss) {
  std::string row = absl::StrFormat("%d,%d,%s,%.9g", record.step, record.batch, Name(record.mode),
                                    std::isnan(loss) ? std::abs(loss) : loss);
  for (const Phase phase : kPhases) absl::StrAppendFormat(&row, ",%.3f", record.us[phase]);
  absl::StrAppendFormat(&row, ",%.3f,%d,%d\n", record.begin_us, record.starved ? 1 : 0,
                        record.key_id);
  return row;
}

}  // namespace stepgraph

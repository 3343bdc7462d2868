#pragma once

#include "stepgraph/internal/cli/trainer.h"
#include "stepgraph/report/export.h"

namespace stepgraph::cli {

// The name and settings of a run, for its report.
RunInfo Describe(const Flags& flags, const Trainer& trainer);

}  // namespace stepgraph::cli

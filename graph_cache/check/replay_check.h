#pragma once

#include <memory>
#include <vector>

#include "run/runner.h"
#include "snapshot.h"
#include "stepgraph/graph_cache/check_report.h"

namespace stepgraph::internal {

// Runs the replay check, with a fresh runner in the place of `runner` meanwhile. `outputs` gives
// the results of a step that has just finished in a slot.
CheckReport CheckReplay(std::shared_ptr<Runner>& runner, const State& state, int steps,
                        FunctionRef<void(int)> iteration,
                        FunctionRef<std::vector<Contents>(std::size_t slot)> outputs);

}  // namespace stepgraph::internal

#pragma once

#include <memory>
#include <vector>

#include "run/runner.h"
#include "snapshot.h"
#include "stepgraph/graph_cache/check_report.h"

namespace stepgraph::internal {

// The replay check compares results, where the audit compares recordings. From one snapshot of the
// state, it runs each pass of the user's loop eagerly, eagerly again to learn the rounding noise,
// and through graphs. A replay that is further from eager than that noise allows is an error.
// The host memory that a graph reads is put back before each run too, or an eager run would leave
// the right values there for the replay.
//
// A fresh runner takes the place of `runner` meanwhile, so that its graphs and ledger stay as they
// are. `outputs` gives the results of the step that has just finished in a slot.
CheckReport CheckReplay(std::shared_ptr<Runner>& runner, const State& state, int steps,
                        FunctionRef<void(int)> iteration,
                        FunctionRef<std::vector<Contents>(std::size_t slot)> outputs);

}  // namespace stepgraph::internal

#pragma once

#include <functional>

#include "cache_testing.h"

namespace stepgraph {

// Fails 100 captures in mixed ways, checks each error, and then replays. `after_round` is called
// each time that all kinds have been tried.
void FailCapturesAndRecover(const Stream& stream, const std::function<void()>& after_round);

}  // namespace stepgraph

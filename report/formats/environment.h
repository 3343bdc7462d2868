#pragma once

#include <nlohmann/json.hpp>

#include "stepgraph/engine/device.h"

namespace stepgraph::internal {

// What about this machine and build can change a step's time.
nlohmann::ordered_json Environment(const DeviceInfo& device, int threads);

}  // namespace stepgraph::internal

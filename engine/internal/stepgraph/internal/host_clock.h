#pragma once

namespace stepgraph::cuda {

// Alone in its source file, so that a simulated device can be linked with its own clock.
double HostMicroseconds();

}  // namespace stepgraph::cuda

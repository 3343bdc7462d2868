// Takes the place of the back end's own file, so that its ledger reads the virtual clock.

#include "stepgraph/internal/host_clock.h"

#include "cuda_sim/control.h"

double stepgraph::cuda::HostMicroseconds() { return cuda_sim::HostMicroseconds(); }

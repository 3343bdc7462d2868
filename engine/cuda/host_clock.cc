#include "stepgraph/internal/host_clock.h"

#include "stepgraph/engine/cpu.h"
#include "stepgraph/internal/backend.h"

namespace stepgraph::cuda {

double HostMicroseconds() { return cpu::Open().impl().NowMicroseconds(); }

}  // namespace stepgraph::cuda

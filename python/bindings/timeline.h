#pragma once

#include <memory>

#include "bindings.h"
#include "stepgraph/internal/step_timer.h"

namespace stepgraph::python {

// The steady clock, with the events of `gpu`, a _core.GpuTimeline. If that is None, it has none.
std::unique_ptr<internal::Timeline> MakeTimeline(const nb::object& gpu);
DeviceInfo DeviceOf(const nb::object& gpu);

}  // namespace stepgraph::python

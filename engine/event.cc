#include "stepgraph/engine/event.h"

#include "stepgraph/internal/backend.h"
#include "stepgraph/internal/capture_gate.h"
#include "stepgraph/internal/require.h"

namespace stepgraph {

Event::Event(Device device, Kind kind) : impl_(device.impl().NewEvent(kind == Kind::kTiming)) {
  impl_->device = &device.impl();
  impl_->timing = kind == Kind::kTiming;
}

bool Event::Done(std::source_location where) const {
  internal::RequireMayWait("Event::Done", where);
  return impl_->Done();
}

void Event::Synchronize(std::source_location where) const {
  internal::RequireMayWait("Event::Synchronize", where);
  impl_->Synchronize();
}

double Event::MicrosecondsSince(const Event& start) const {
  internal::RequireMayWait("Event::MicrosecondsSince", std::source_location::current());
  Require(impl_->timing && start.impl_->timing, "only events of Kind::kTiming can be timed");
  Require(impl_->recorded && start.impl_->recorded, "an event must be recorded to be timed");
  Require(impl_->device == start.impl_->device, "events of two devices cannot be compared");
  return impl_->MicrosecondsSince(*start.impl_);
}

internal::EventImpl& Event::impl() const { return *impl_; }

}  // namespace stepgraph

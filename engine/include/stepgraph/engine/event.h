#pragma once

/// @file
/// Points in a stream, for ordering and for timing.

#include <cstdint>
#include <source_location>

#include "stepgraph/engine/device.h"
#include "stepgraph/engine/handle.h"

namespace stepgraph {

/// A point in a stream, set by Stream::Record. Recording again moves it; waits that are already
/// queued keep the earlier point. An event may be destroyed while it is pending.
///
/// @code
/// sg::Event start(device, sg::Event::Kind::kTiming), end(device, sg::Event::Kind::kTiming);
/// stream.Record(start);
/// Train(stream);
/// stream.Record(end);
/// end.Synchronize();
/// std::cout << end.MicrosecondsSince(start) << '\n';
/// @endcode
///
/// @throws Error kInvalidArgument if it cannot be timed against the other, and kCapture if it is
/// waited for or polled while this thread records a step.
class Event {
 public:
  /// What an event is for.
  enum class Kind : std::uint8_t {
    kOrdering,  ///< Only for waiting, which is cheaper.
    kTiming,    ///< Also for MicrosecondsSince.
  };

  /// An event that marks no point yet.
  explicit Event(Device device, Kind kind = Kind::kOrdering);

  /// Whether the stream has passed the point; true if there is none. Never waits.
  bool Done(std::source_location where = std::source_location::current()) const;
  /// Blocks until the stream has passed the point.
  void Synchronize(std::source_location where = std::source_location::current()) const;

  /// Device time from `start` to this event. Both must be timing events, recorded and done.
  double MicrosecondsSince(const Event& start) const;

  /// @private
  internal::EventImpl& impl() const;

 private:
  internal::Handle<internal::EventImpl> impl_;
};

}  // namespace stepgraph

#pragma once

#include "stepgraph/engine/stream.h"

// Keeps two threads' work on one stream apart. While a stream is being recorded, whatever another
// thread queues there goes into the graph instead of running, and what it waits for has not run.
//
// So all that queues work and relies on it, such as a step or an op outside one, holds a StreamUse,
// and a recording holds a StreamRecording. Whichever comes second throws kInvalidArgument. Waiting
// instead could hang, as a body may wait for the other thread. A bare launch is not refused, since
// a body may leave its launches to a helper thread; it is only noted, for the audit's message.
namespace stepgraph::internal {

class StreamUse {
 public:
  explicit StreamUse(const Stream& stream);
  StreamUse(const StreamUse&) = delete;
  StreamUse& operator=(const StreamUse&) = delete;
  ~StreamUse();

 private:
  friend class StreamRecording;

  StreamImpl& stream_;
  StreamUse* outer_;  // This thread's previous one.
};

class StreamRecording {
 public:
  explicit StreamRecording(const Stream& stream);
  StreamRecording(const StreamRecording&) = delete;
  StreamRecording& operator=(const StreamRecording&) = delete;
  ~StreamRecording();

 private:
  StreamImpl& stream_;
};

// The stream's back end, for queueing one piece of work on it.
StreamImpl& ForQueueing(const Stream& stream);

}  // namespace stepgraph::internal

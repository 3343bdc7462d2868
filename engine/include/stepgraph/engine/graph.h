#pragma once

/// @file
/// Recorded work, for those who capture and launch by hand. A GraphCache does that for you.

#include <cstddef>
#include <memory>

#include "stepgraph/engine/handle.h"

namespace stepgraph {

class Stream;

/// A graph that is ready to launch. It may be destroyed with launches in flight, but the memory
/// that it uses must outlive them. One thread at a time may use it.
///
/// @code
/// const sg::Executable ready = stream.Capture([&] { Train(stream); }).Instantiate();
/// for (int i = 0; i < 100; ++i) ready.Launch(stream);
/// @endcode
///
/// @throws Error kInvalidArgument for a stream of another device, and kCapture while this thread
/// records a step.
class Executable {
 public:
  /// @private
  explicit Executable(std::unique_ptr<internal::ExecutableImpl> impl);

  /// Moves the graph to the device, so that the first launch does not have to.
  void Upload(const Stream& stream) const;
  /// Queues one run and returns.
  void Launch(const Stream& stream) const;

  /// @private
  internal::ExecutableImpl& impl() const;

 private:
  internal::Handle<internal::ExecutableImpl> impl_;
};

/// Recorded work, from Stream::Capture. It holds arguments and addresses, and keeps no buffer
/// alive.
///
/// @code
/// const sg::Graph graph = stream.Capture([&] { Train(stream); });
/// std::cout << graph.node_count() << " nodes\n";
/// @endcode
///
/// @throws Error kCapture if it is instantiated while this thread records a step.
class Graph {
 public:
  /// @private
  explicit Graph(std::unique_ptr<internal::GraphImpl> impl);

  /// Its kernels, copies, fills and callbacks.
  std::size_t node_count() const;
  /// Makes it ready to launch. The result does not depend on this Graph staying alive.
  Executable Instantiate() const;

  /// @private
  internal::GraphImpl& impl() const;

 private:
  internal::Handle<internal::GraphImpl> impl_;
};

}  // namespace stepgraph

#pragma once

#include <cstdint>
#include <exception>
#include <memory>

#include "stepgraph/engine/live.h"
#include "stepgraph/engine/stream.h"
#include "stepgraph/internal/arena.h"

namespace stepgraph::internal {

// The stream, arena and random numbers of one call of a step's body. Step installs it and ops read
// it, so neither needs to know the other. It is current on its thread for as long as it lives.
class Context {
 public:
  Context(Stream stream, Arena& arena, const RandomPosition* position, LiveRows rows);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  static Context* Current();  // Null outside a step.

  Random NextRandom();

  Stream stream;
  Arena& arena;
  const LiveRows rows;
  const std::uint64_t id;  // Different for every call, and never 0.
  // Becomes true if the call ends without an exception.
  const std::shared_ptr<bool> completed = std::make_shared<bool>(false);

 private:
  const RandomPosition* position_;
  std::uint64_t random_ops_ = 0;
  Context* outer_;
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace stepgraph::internal

#pragma once

#include <cstdint>
#include <memory>

#include "stepgraph/internal/ranks_impl.h"

namespace stepgraph::internal {

// NCCL's communicator. Destroying it blocks for as long as a graph holds one of its collectives.
class NcclGroup {
 public:
  // All ranks must call it. Throws kUnavailable without NCCL.
  static std::unique_ptr<NcclGroup> Create(RanksImpl& ranks, Device device);
  virtual ~NcclGroup() = default;

  virtual void AllReduce(const Stream& stream, float* values, std::int64_t count) = 0;
  // Leaks the communicator, for a rank that is failing: even aborting it may wait for the others.
  virtual void Abandon() = 0;
};

}  // namespace stepgraph::internal

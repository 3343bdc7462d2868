#pragma once

#include <cstdint>
#include <memory>

#include "stepgraph/engine/stream.h"

namespace stepgraph {

namespace internal {
class RanksImpl;
}

// The processes that train one model together, from JoinRanks; by default, this one alone. Copies
// name the same group, which ends with the last of them. One thread at a time may use it.
class Ranks {
 public:
  Ranks() = default;
  explicit Ranks(std::shared_ptr<internal::RanksImpl> impl) : impl_(std::move(impl)) {}

  int rank() const;  // From 0.
  int count() const;
  int local_rank() const;  // The rank among this machine's processes: the GPU to open.

  // Queues the sum over all ranks of `count` floats in device memory, in place. Every rank must
  // make the same calls in the same order, on one device. To be recorded, it must be in a step
  // that has these ranks in its Options; it throws kCapture otherwise. Alone, it does nothing.
  void AllReduce(const Stream& stream, float* values, std::int64_t count) const;

  internal::RanksImpl* impl() const { return impl_.get(); }

 private:
  std::shared_ptr<internal::RanksImpl> impl_;
};

}  // namespace stepgraph

#pragma once

/// @file
/// The processes of a data-parallel run.

#include <cstdint>
#include <memory>

#include "stepgraph/engine/stream.h"

namespace stepgraph {

namespace internal {
class RanksImpl;
}  // namespace internal

/// The processes that train one model together, from JoinRanks; by default, this one alone. Copies
/// name the same group, which ends with the last of them. One thread at a time may use it.
///
/// @code
/// const sg::Ranks ranks = sg::JoinRanks();
/// sg::GraphCache together(stream, {.ranks = ranks});
/// together.Run(1, [&](const sg::Stream& on) { ranks.AllReduce(on, w, 1000); });
/// @endcode
///
/// @throws Error kInvalidArgument if AllReduce is given no array or a second device, kUnavailable
/// on GPUs without NCCL, and kCapture as AllReduce says.
class Ranks {
 public:
  /// This process alone.
  Ranks() = default;
  /// @private
  explicit Ranks(std::shared_ptr<internal::RanksImpl> impl) : impl_(std::move(impl)) {}

  /// This process's number, from 0.
  int rank() const;
  /// How many processes there are.
  int count() const;
  /// Its number among this machine's processes: the GPU to open.
  int local_rank() const;

  /// Queues the sum over all ranks of `count` floats in device memory, in place. Every rank must
  /// make the same calls in the same order, on one device. To be recorded, it must be in a step
  /// that has these ranks in its Options; it throws kCapture otherwise. Alone, it does nothing.
  void AllReduce(const Stream& stream, float* values, std::int64_t count) const;

  /// @private
  internal::RanksImpl* impl() const { return impl_.get(); }

 private:
  std::shared_ptr<internal::RanksImpl> impl_;
};

}  // namespace stepgraph

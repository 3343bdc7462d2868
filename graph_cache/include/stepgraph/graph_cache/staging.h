#pragma once

/// @file
/// Inputs and outputs for a GraphCache, like those of a Step.
///
/// Each copies on the cache's stream, and is used between calls of Run, never inside a body. If
/// used once a step, none of them blocks.

#include <cstddef>
#include <span>
#include <type_traits>

#include "stepgraph/engine/handle.h"
#include "stepgraph/engine/live.h"
#include "stepgraph/graph_cache/graph_cache.h"
#include "stepgraph/graph_cache/result.h"

namespace stepgraph {

namespace internal {

class StagedBytes {
 public:
  StagedBytes(const GraphCache& cache, std::size_t count, std::size_t size);
  void Set(const void* host, std::size_t bytes);
  const void* data() const;

 private:
  class Impl;
  Handle<Impl> impl_;
};

}  // namespace internal

/// A device array at a fixed address, zero at first, that is refilled from the host.
///
/// @code
/// sg::StagedInput<float> batch(cache, 1000);
/// batch.Set(std::vector<float>(1000, 1.0F));
/// cache.Run(1000, [&](const sg::Stream& on) { on.CopyOnDevice(w, batch.data(), 4000); });
/// @endcode
///
/// @throws Error kInvalidArgument for more elements than its capacity, or if it is set in a body
/// that runs eagerly; and kCapture if it is made or set while a step is recorded.
template <typename T>
  requires std::is_trivially_copyable_v<T>
class StagedInput {
 public:
  /// Allocates room for `capacity` elements.
  StagedInput(const GraphCache& cache, std::size_t capacity) : bytes_(cache, capacity, sizeof(T)) {}

  /// Sets the first elements for later steps. `values` is free again when this returns.
  void Set(std::span<const T> values) { bytes_.Set(values.data(), values.size_bytes()); }
  /// The device's array. Pass this to the kernel.
  const T* data() const { return static_cast<const T*>(bytes_.data()); }

 private:
  internal::StagedBytes bytes_;
};

/// A number that may change on every step without a new graph.
///
/// @code
/// sg::StagedScalar<float> rate(cache);
/// for (int i = 0; i < 1000; ++i) {
///   rate.Set(0.1F / (1 + i));
///   cache.Run(1, [&](cudaStream_t s) { Sgd<<<4, 250, 0, s>>>(w, rate.live()); });
/// }
/// @endcode
///
/// @throws Error as a StagedInput does.
template <typename T = float>
class StagedScalar {
 public:
  /// It is zero at first.
  explicit StagedScalar(const GraphCache& cache) : input_(cache, 1) {}

  /// Sets it for later steps.
  void Set(T value) { input_.Set({&value, 1}); }
  /// Pass this to the kernel.
  Live<T> live() const { return Live<T>(input_.data()); }

 private:
  StagedInput<T> input_;
};

/// Brings device values to the host without waiting for them.
///
/// @code
/// sg::Readback readback(cache);
/// cache.Run(128, Train);
/// const sg::Result first_weight = readback.Fetch(w);
/// @endcode
///
/// @throws Error kInvalidArgument for a host array, in a body that runs eagerly, or once its cache
/// is gone; and kCapture while a step is recorded.
class Readback {
 public:
  /// For the steps of this cache.
  explicit Readback(const GraphCache& cache);

  /// The array as it is after the steps queued so far. Time blocked on the Result is the latest
  /// step's `sync`.
  Result Fetch(const ArrayView& device_array);
  /// The same for a single value.
  template <typename T>
  Result Fetch(const T* device_value) {
    return Fetch(DeviceArray(device_value, {}));
  }

 private:
  class Impl;
  internal::Handle<Impl> impl_;
};

}  // namespace stepgraph

#pragma once

#include <cstddef>
#include <span>
#include <type_traits>

#include "stepgraph/engine/handle.h"
#include "stepgraph/engine/live.h"
#include "stepgraph/graph_cache/graph_cache.h"
#include "stepgraph/graph_cache/result.h"

// Inputs and outputs for a GraphCache, like those of a Step. Each copies on the cache's stream, and
// is used between calls of Run, never inside a body. If used once a step, none of them blocks.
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

// A device array at a fixed address, zero at first, that is refilled from the host.
template <typename T>
  requires std::is_trivially_copyable_v<T>
class StagedInput {
 public:
  StagedInput(const GraphCache& cache, std::size_t capacity) : bytes_(cache, capacity, sizeof(T)) {}

  // Sets the first elements for later steps. `values` is free again when this returns. More than
  // the capacity throws kInvalidArgument.
  void Set(std::span<const T> values) { bytes_.Set(values.data(), values.size_bytes()); }
  const T* data() const { return static_cast<const T*>(bytes_.data()); }

 private:
  internal::StagedBytes bytes_;
};

// A number that may change on every step without a new graph.
template <typename T = float>
class StagedScalar {
 public:
  explicit StagedScalar(const GraphCache& cache) : input_(cache, 1) {}

  void Set(T value) { input_.Set({&value, 1}); }
  // Pass this to the kernel.
  Live<T> live() const { return Live<T>(input_.data()); }

 private:
  StagedInput<T> input_;
};

// Brings device values to the host without waiting for them.
class Readback {
 public:
  explicit Readback(const GraphCache& cache);

  // The array as it is after the steps queued so far. Time blocked on the Result is the latest
  // step's `sync`.
  Result Fetch(const ArrayView& device_array);
  template <typename T>
  Result Fetch(const T* device_value) {
    return Fetch(DeviceArray(device_value, {}));
  }

 private:
  class Impl;
  internal::Handle<Impl> impl_;
};

}  // namespace stepgraph

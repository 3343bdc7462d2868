#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "gradient_store.h"
#include "stepgraph/internal/arena.h"
#include "stepgraph/ops/parameters.h"

namespace stepgraph::internal {

// What copies of a Parameters share. The weights lie in one block of memory and their gradients in
// another, at the same offsets, so one kernel can update them all. The blocks grow without moving,
// and each tensor cut from one keeps it alive. The gaps that align the weights are zero in both,
// and optimizers leave them so. A buffer has memory of its own and no gradient. Making an optimizer
// seals the store, after which no weight can be added.
class ParameterStore {
 public:
  struct Entry {
    std::string name;
    Tensor tensor;
    std::int64_t offset = -1;  // In elements; negative for a buffer.
  };

  ParameterStore(Device device, std::uint64_t seed);

  Tensor Add(const std::string& name, const Shape& shape, Init init);
  Tensor AddBuffer(const std::string& name, const Shape& shape, DType dtype, float value);
  Tensor Find(const std::string& name) const;

  // Each whole block, as one axis.
  Tensor weights() const { return Slice(weights_, 0, {elements_}); }
  Tensor gradients() const { return Slice(gradients_, 0, {elements_}); }
  // A State with one array for each weight, cut from a block like those and named `prefix + name`.
  State Split(const Tensor& block, const std::string& prefix) const;

  const std::vector<Entry>& entries() const { return entries_; }

  const Device device;
  const std::shared_ptr<GradientStore> gradient_store = std::make_shared<GradientStore>();
  bool sealed = false;

 private:
  void RequireNew(const std::string& name) const;
  Tensor Register(Entry entry);
  Tensor Slice(const std::shared_ptr<StableMemory>& block, std::int64_t offset,
               const Shape& shape) const;

  std::shared_ptr<StableMemory> weights_;
  std::shared_ptr<StableMemory> gradients_;
  std::int64_t elements_ = 0;
  DeviceBuffer position_;  // The RandomPosition that initial values are drawn from.
  std::vector<Entry> entries_;
  absl::flat_hash_map<std::string, std::size_t> index_;
};

}  // namespace stepgraph::internal

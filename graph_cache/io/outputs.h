#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "stepgraph/engine/array_view.h"

namespace stepgraph::internal {

// The outputs that one call of a body declared, side by side in one block of device memory.
struct Outputs {
  struct Entry {
    std::string name;
    Shape shape;
    DType dtype;
    bool padded;
    std::size_t offset;
    friend bool operator==(const Entry&, const Entry&) = default;
  };

  // A timed region. `begin` and `end` number its two stamps of the device's clock.
  struct Region {
    std::string name;
    std::size_t begin;
    std::size_t end;
    std::size_t depth;
    friend bool operator==(const Region&, const Region&) = default;
  };

  std::vector<Entry> entries;
  std::size_t bytes = 0;
  std::vector<Region> regions;
  std::size_t stamps = 0;
  friend bool operator==(const Outputs&, const Outputs&) = default;
};

using SharedOutputs = std::shared_ptr<const Outputs>;

}  // namespace stepgraph::internal

#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "stepgraph/engine/device.h"
#include "stepgraph/engine/state.h"
#include "stepgraph/internal/cli/dataset.h"

// What arrays hold, wherever they lie. Each function waits for the device.
namespace stepgraph::cli {

// CRC-32, which notices damage and mix-ups, and no forgery.
class Checksum {
 public:
  Checksum& Add(std::string_view bytes);
  // Its arrays with their names, in the order of those.
  Checksum& Add(const State& state, Device device);
  // Its arrays as they are stored, without their names.
  Checksum& Add(const Split& split);
  Checksum& Add(const ArrayView& on_host);
  std::string text() const;

 private:
  std::uint32_t value_ = 0;
};

// Whether a float32 array has a NaN, or an infinity unless `may_be_infinite`.
bool IsSpoilt(const ArrayView& array, Device device, bool may_be_infinite);

}  // namespace stepgraph::cli

#pragma once

#include <cstddef>
#include <vector>

#include "stepgraph/engine/state.h"
#include "stepgraph/engine/stream.h"

namespace stepgraph::internal {

// An array's contents, on the host.
struct Contents {
  std::string name;
  DType dtype;
  std::vector<std::byte> bytes;
};

// A copy of a State, kept on the host, where there is more room. Both taking and restoring it wait
// for the whole device, since a faulty step may have work on any stream.
class Snapshot {
 public:
  Snapshot(const Stream& stream, const State& state);

  void Restore() const;
  // Gives up the copies of the arrays that lie on the device.
  std::vector<Contents> TakeDeviceContents() &&;

 private:
  Stream stream_;
  const State* state_;
  std::vector<std::vector<std::byte>> copies_;
};

}  // namespace stepgraph::internal

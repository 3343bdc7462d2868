#include "replayable.h"

#include <absl/container/flat_hash_map.h>

#include <cstdint>

#include "stepgraph/internal/require.h"

namespace stepgraph::internal {

void RequireReplayable(std::span<const Node> nodes) {
  if (nodes.empty()) {
    Fail(ErrorCode::kCapture,
         "the step queued nothing on its stream, so its graph would be empty. "
         "Pass the step's stream to every launch, copy and library handle");
  }
  absl::flat_hash_map<std::uintptr_t, std::size_t> unfreed;
  for (const Node& node : nodes) {
    if (!node.readable) continue;
    if (node.pageable != Node::Pageable::kNeither) {
      const bool upload = node.pageable == Node::Pageable::kSource;
      Fail(ErrorCode::kCapture,
           "the step copies %d bytes %s pageable host memory, and a graph keeps only the address, "
           "to %s on every replay. Use a stepgraph::Pinned<T> or PinnedBuffer that outlives the "
           "graph, or %s",
           node.arguments[2].As<std::size_t>(),
           upload ? "to the device from" : "from the device to", upload ? "read" : "write",
           upload ? "a StagedInput or an input of a Step" : "a Readback or an output of a Step");
    }
    if (node.kind == Node::Kind::kAllocate) {
      unfreed[node.arguments[0].As<std::uintptr_t>()] = node.arguments[1].As<std::size_t>();
    } else if (node.kind == Node::Kind::kFree) {
      unfreed.erase(node.arguments[0].As<std::uintptr_t>());
    }
  }
  if (!unfreed.empty()) {
    Fail(ErrorCode::kCapture,
         "the step gets %d bytes from cudaMallocAsync and does not free them, so its graph could "
         "run only once. Free them in the step with cudaFreeAsync, or allocate them beforehand",
         unfreed.begin()->second);
  }
}

}  // namespace stepgraph::internal

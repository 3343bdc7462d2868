#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "stepgraph/engine/graph.h"
#include "stepgraph/internal/node.h"

namespace stepgraph::internal {

// A graph's nodes, followed by the ops' library calls. The kernels of those calls are blanked.
std::vector<Node> ReadNodes(const Graph& graph);

// Structs and libraries' arguments hide their types, so any word of them may be a pointer.
std::vector<const void*> PossibleAddresses(const Node& node);

// The cudaMallocAsync blocks of one recording. Each recording gets new addresses for them.
class OwnBlocks {
 public:
  void Note(const Node& node);
  // The number of its block, from 1, and its offset there; or 0 and the address itself.
  std::pair<std::size_t, std::uintptr_t> Place(const void* address) const;

 private:
  struct Block {
    std::size_t number;
    std::size_t bytes;
  };
  std::map<std::uintptr_t, Block, std::greater<>> blocks_;
  std::size_t count_ = 0;
};

}  // namespace stepgraph::internal

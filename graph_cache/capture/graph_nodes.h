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

// A graph's nodes, followed by a node for each library call that the ops declared to the capture.
std::vector<Node> ReadNodes(const Graph& graph);

// A node's pointers, and every word of a struct or a library's argument, whose types are unknown.
std::vector<const void*> PossibleAddresses(const Node& node);
std::vector<const void*> PossibleAddresses(const NodeArgument& argument, bool of_library);

// The cudaMallocAsync blocks of one recording. Each recording gets new addresses for them, so two
// are compared by where in which block an address lies.
class GraphAllocations {
 public:
  void Note(const Node& node);
  // The number of the address's block, from 1, and its offset there; or else 0 and the address.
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

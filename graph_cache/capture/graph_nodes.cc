#include "graph_nodes.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <cstring>

#include "stepgraph/internal/backend.h"

namespace stepgraph::internal {
namespace {

void AppendAddresses(const NodeArgument& argument, bool of_library,
                     std::vector<const void*>& addresses) {
  const auto& [type, bytes] = argument;
  if (type != ArgumentType::kPointer && type != ArgumentType::kOpaque && !of_library) return;
  for (std::size_t i = 0; i + sizeof(void*) <= bytes.size(); i += sizeof(void*)) {
    const void* address = nullptr;
    std::memcpy(static_cast<void*>(&address), &bytes[i], sizeof address);
    if (address != nullptr) addresses.push_back(address);
  }
}

}  // namespace

std::vector<Node> ReadNodes(const Graph& graph) {
  std::vector<Node> nodes = graph.impl().Nodes();
  const std::vector<Node>& calls = graph.impl().library_calls;
  absl::flat_hash_set<const void*> declared;
  for (const Node& call : calls) {
    for (const void* address : PossibleAddresses(call)) declared.insert(address);
  }
  // A library's kernel that uses a declared call's buffers stems from that call. Its arguments may
  // hold stray bytes, so they are zeroed, and the audit compares the call's in their place.
  const auto is_declared = [&](const void* address) { return declared.contains(address); };
  for (Node& node : nodes) {
    if (!node.library || std::ranges::none_of(PossibleAddresses(node), is_declared)) continue;
    for (NodeArgument& argument : node.arguments) std::ranges::fill(argument.bytes, 0);
  }
  nodes.insert(nodes.end(), calls.begin(), calls.end());
  return nodes;
}

std::vector<const void*> PossibleAddresses(const Node& node) {
  std::vector<const void*> addresses;
  for (const NodeArgument& argument : node.arguments) {
    AppendAddresses(argument, node.library, addresses);
  }
  return addresses;
}

std::vector<const void*> PossibleAddresses(const NodeArgument& argument, bool of_library) {
  std::vector<const void*> addresses;
  AppendAddresses(argument, of_library, addresses);
  return addresses;
}

void GraphAllocations::Note(const Node& node) {
  if (node.kind != Node::Kind::kAllocate || !node.readable) return;
  blocks_[node.arguments[0].As<std::uintptr_t>()] = {++count_, node.arguments[1].As<std::size_t>()};
}

std::pair<std::size_t, std::uintptr_t> GraphAllocations::Place(const void* address) const {
  const auto number = reinterpret_cast<std::uintptr_t>(address);
  const auto below = blocks_.lower_bound(number);
  if (below == blocks_.end() || number - below->first > below->second.bytes) return {0, number};
  return {below->second.number, number - below->first};
}

}  // namespace stepgraph::internal

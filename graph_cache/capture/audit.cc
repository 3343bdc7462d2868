#include "audit.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <iterator>
#include <utility>

#include "graph_nodes.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/internal/text.h"

namespace stepgraph::internal {
namespace {

constexpr std::size_t kMaxListed = 8;

std::string ValueText(const NodeArgument& argument) {
  const std::size_t size = argument.bytes.size();
  const auto bits = argument.As<std::uint64_t>();
  const std::size_t spare = size < 8 ? 64 - 8 * size : 0;
  switch (argument.type) {
    case ArgumentType::kPointer:
      return absl::StrFormat("%#x", bits);
    case ArgumentType::kFloat:
      return size == 4 ? NumberText(argument.As<float>()) : NumberText(argument.As<double>());
    case ArgumentType::kSigned:
      return absl::StrCat(static_cast<std::int64_t>(bits << spare) >> spare);
    default:
      return absl::StrCat(bits);
  }
}

std::string ArgumentName(const Node& node, std::size_t index) {
  constexpr std::array kOfCopy = {"the destination",    "the source",
                                  "the size",           "the height",
                                  "the depth",          "the destination's pitch",
                                  "the source's pitch", "the destination's slice",
                                  "the source's slice"};
  constexpr std::array kOfFill = {"the destination", "the value", "the size", "the height",
                                  "the pitch"};
  constexpr std::array kOfCall = {"the function", "the data"};
  switch (node.kind) {
    case Node::Kind::kCopy:
      return absl::StrCat(kOfCopy.at(index), " of a copy");
    case Node::Kind::kFill:
      return absl::StrCat(kOfFill.at(index), " of a fill");
    case Node::Kind::kHostCall:
      return absl::StrCat(kOfCall.at(index), " of a host callback");
    default:
      return absl::StrCat("argument ", index + 1, " of ", node.name);
  }
}

std::string LaunchText(const Node& node) {
  return absl::StrFormat("<<<(%d, %d, %d), (%d, %d, %d), %d>>>", node.grid[0], node.grid[1],
                         node.grid[2], node.block[0], node.block[1], node.block[2],
                         node.shared_bytes);
}

void AddOnce(std::vector<std::string>& list, std::string item) {
  if (list.size() < kMaxListed && std::ranges::count(list, item) == 0) {
    list.push_back(std::move(item));
  }
}

bool IsFromNccl(const Node& node) { return node.name.starts_with("nccl"); }

// NCCL adds kernels, callbacks and events to a graph, with new arguments each time. They are left
// out, since the all-reduce that they stem from is a declared library call, which is compared.
std::vector<Node> WithoutNccl(std::span<const Node> nodes) {
  std::vector<Node> rest;
  std::ranges::copy_if(nodes, std::back_inserter(rest), [](const Node& node) {
    return !IsFromNccl(node) && node.kind != Node::Kind::kHostCall &&
           !node.name.starts_with("event ");
  });
  return rest;
}

class Auditor {
 public:
  AuditFindings Run(std::span<const Node> graph, std::span<const Node> now) {
    for (std::size_t i = 0; i < std::max(graph.size(), now.size()) && findings_.error.empty();
         ++i) {
      const bool both = i < graph.size() && i < now.size();
      if (both && !(graph[i].readable && now[i].readable)) {
        AddOnce(findings_.skipped, now[i].name);
      } else if (both && graph[i].kind == now[i].kind && graph[i].name == now[i].name &&
                 graph[i].arguments.size() == now[i].arguments.size()) {
        CompareNodes(graph[i], now[i]);
      } else {
        findings_.error = absl::StrFormat(
            "node %d was %s, now %s (%d nodes, now %d): the step takes another branch, so put "
            "what it depends on in the key",
            i + 1, i < graph.size() ? graph[i].name : "absent",
            i < now.size() ? now[i].name : "absent", graph.size(), now.size());
      }
    }
    return std::move(findings_);
  }

 private:
  void CompareNodes(const Node& was, const Node& now) {
    old_allocations_.Note(was);
    new_allocations_.Note(now);
    if (was.grid != now.grid || was.block != now.block || was.shared_bytes != now.shared_bytes) {
      findings_.error = absl::StrFormat("the launch of %s was %s, now %s: put the size in the key",
                                        now.name, LaunchText(was), LaunchText(now));
    }
    for (std::size_t i = 0; i < now.arguments.size() && findings_.error.empty(); ++i) {
      CompareArguments(now, i, was.arguments[i]);
    }
  }

  void CompareArguments(const Node& node, std::size_t index, const NodeArgument& was) {
    const NodeArgument& now = node.arguments[index];
    if (now.bytes == was.bytes) return;
    if (now.bytes.size() == sizeof(void*) && old_allocations_.Place(was.As<const void*>()) ==
                                                 new_allocations_.Place(now.As<const void*>())) {
      return;
    }
    const std::string name = ArgumentName(node, index);
    if (node.library || now.type == ArgumentType::kOpaque) {
      AddOnce(findings_.doubts, name + (node.library ? ", a library's kernel" : ", a struct"));
    } else if (now.type == ArgumentType::kPointer) {
      findings_.error = absl::StrFormat(
          "%s is an address that moved, from %s to %s: keep each buffer in one place and copy into "
          "it, or put the address in the key if buffers take turns",
          name, ValueText(was), ValueText(now));
    } else {
      findings_.error =
          absl::StrFormat("%s was %s, now %s: %s", name, ValueText(was), ValueText(now),
                          node.kind == Node::Kind::kKernel
                              ? "make it a live scalar, or put it in the key if it rarely changes"
                              : "put it in the key");
    }
  }

  AuditFindings findings_;
  GraphAllocations old_allocations_;
  GraphAllocations new_allocations_;
};

}  // namespace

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

AuditFindings Compare(std::span<const Node> graph, std::span<const Node> now) {
  if (std::ranges::any_of(now, IsFromNccl))
    return Auditor().Run(WithoutNccl(graph), WithoutNccl(now));
  return Auditor().Run(graph, now);
}

}  // namespace stepgraph::internal

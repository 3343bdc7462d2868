#include <absl/strings/str_replace.h>

#include <iostream>
#include <map>
#include <set>

#include "stepgraph/internal/backend.h"
#include "stepgraph/internal/cli/commands.h"
#include "stepgraph/internal/cli/console.h"
#include "stepgraph/internal/cli/output_files.h"
#include "stepgraph/internal/cli/trainer.h"

namespace stepgraph::cli {
namespace {

using stepgraph::internal::Node;

struct Listed {
  Node node;
  std::string region;
};

bool IsStamp(const Node& node) { return node.name.ends_with("RegionStamp"); }

// Labels each node with its regions, and drops the stamps: the kernels that time where a region
// begins or ends. A stamp begins the next region if that is as deep as those now open, and
// otherwise ends one. A node that depended on a stamp inherits the stamp's dependencies.
std::vector<Listed> WithRegions(const std::vector<Node>& nodes,
                                const std::vector<RegionTime>& regions) {
  std::vector<Listed> listed;
  // For each node, its own index in `listed`; for a stamp, those of the nodes that it follows.
  std::vector<std::set<std::size_t>> last_listed(nodes.size());
  std::vector<const RegionTime*> open;
  auto next = regions.begin();
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const std::size_t earlier : nodes[i].after) {
      last_listed[i].insert(last_listed[earlier].begin(), last_listed[earlier].end());
    }
    if (!IsStamp(nodes[i])) {
      Listed& entry = listed.emplace_back(Listed{nodes[i]});
      entry.node.after.assign(last_listed[i].begin(), last_listed[i].end());
      for (const RegionTime* region : open) {
        entry.region += (entry.region.empty() ? "" : "/") + region->name;
      }
      last_listed[i] = {listed.size() - 1};
    } else if (next != regions.end() && next->depth == open.size()) {
      open.push_back(&*next++);
    } else if (!open.empty()) {
      open.pop_back();
    }
  }
  return listed;
}

std::string LaunchText(const Node& node) {
  if (node.grid[0] == 0) return "";
  const auto sizes = [](const std::array<unsigned, 3>& xyz) {
    return xyz[1] * xyz[2] == 1 ? std::to_string(xyz[0])
                                : absl::StrFormat("(%d, %d, %d)", xyz[0], xyz[1], xyz[2]);
  };
  return absl::StrFormat(" <<<%s, %s%s>>>", sizes(node.grid), sizes(node.block),
                         node.shared_bytes > 0 ? ", " + std::to_string(node.shared_bytes) : "");
}

std::string Dot(const std::vector<Listed>& listed) {
  const auto escaped = [](const std::string& text) {
    return absl::StrReplaceAll(Printable(text), {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}});
  };
  std::string dot = "digraph step {\n  node [shape=box];\n";
  for (std::size_t i = 0; i < listed.size(); ++i) {
    const auto& [node, region] = listed[i];
    absl::StrAppendFormat(&dot, "  n%d [label=\"%s\\n%s\"];\n", i + 1,
                          escaped(node.name + LaunchText(node)), escaped(region));
    for (const std::size_t earlier : node.after) {
      absl::StrAppendFormat(&dot, "  n%d -> n%d;\n", earlier + 1, i + 1);
    }
  }
  return dot + "}\n";
}

std::string LaunchPathNote(const std::vector<Listed>& listed, Backend backend) {
  if (backend == Backend::kCpu) {
    return "On the CPU any graph is one entry in the queue, so it launches in constant time.\n";
  }
  std::map<std::string, std::uint64_t> others;
  bool chain = true;
  for (std::size_t i = 0; i < listed.size(); ++i) {
    const Node& node = listed[i].node;
    if (node.kind != Node::Kind::kKernel) ++others[node.name];
    chain = chain && (i == 0 || node.after == std::vector{i - 1});
  }
  if (chain && others.empty()) {
    return "It is a chain of kernels, which CUDA launches in constant time.\n";
  }
  std::string note = "Only a chain of kernels launches in constant time. This graph has:\n";
  if (!chain) note += "  branches, from work on forked streams\n";
  for (const auto& [name, count] : others) {
    absl::StrAppendFormat(&note, "  %s of kind \"%s\"\n", Counted(count, "node"), Printable(name));
  }
  return note;
}

}  // namespace

Exit ListGraph(Flags flags) {
  RequireWritableOutputs(flags);
  flags.regions = true;
  Trainer trainer(flags);
  Step& step = trainer.step();
  // A warm-up and a capture, of the first step that updates the weights.
  for (int call = 0; call < 2; ++call) trainer.RunBatch(step, flags.accumulate - 1);
  Require(step.graph() != nullptr, "there is no graph to list, as the step runs eagerly");
  const std::vector<Node> nodes = step.graph()->impl().Nodes();
  const Ledger& ledger = step.Drain();
  const std::vector<Listed> listed = WithRegions(nodes, ledger.Recent().back().regions);

  std::cout << Printable(ledger.keys().front().key) << ": " << Counted(listed.size(), "node")
            << '\n';
  std::size_t widest = 0;
  for (const Listed& entry : listed) widest = std::max(widest, Printable(entry.region).size());
  for (std::size_t i = 0; i < listed.size(); ++i) {
    const auto& [node, region] = listed[i];
    std::cout << absl::StrFormat("%6d  %-*s  %s%s\n", i + 1, widest, Printable(region),
                                 Printable(node.name), LaunchText(node));
  }
  std::cout << LaunchPathNote(listed, ledger.device().backend);
  if (!flags.dot.empty()) WriteFile(flags.dot, Dot(listed));
  return Exit::kSuccess;
}

}  // namespace stepgraph::cli

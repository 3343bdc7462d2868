#include "graph.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "queue.h"
#include "stream.h"

namespace stepgraph::cpu {
namespace {

using internal::Node;
using Kernels = std::shared_ptr<const std::vector<RecordedKernel>>;

struct Program {
  Kernels kernels;
  std::mutex running;  // As on CUDA, launches of one executable never overlap.
};

void Replay(Program* program) {
  const std::lock_guard lock(program->running);
  for (const RecordedKernel& recorded : *program->kernels) Invoke(recorded.kernel);
}

class CpuExecutable final : public internal::ExecutableImpl {
 public:
  explicit CpuExecutable(Kernels kernels) { program_->kernels = std::move(kernels); }

  void Upload(internal::StreamImpl& /*stream*/) override {}

  void Launch(internal::StreamImpl& stream) override {
    static_cast<CpuStream&>(stream).queue().Push(
        {internal::CpuKernel::Bind("Replay", Replay, program_.get()), program_});
  }

 private:
  std::shared_ptr<Program> program_ = std::make_shared<Program>();
};

class CpuGraph final : public internal::GraphImpl {
 public:
  explicit CpuGraph(Kernels kernels) : kernels_(std::move(kernels)) {}

  std::size_t node_count() override {
    return std::ranges::count(*kernels_, true, &RecordedKernel::is_node);
  }

  std::vector<Node> Nodes() override {
    std::vector<Node> nodes;
    nodes.reserve(kernels_->size());
    for (const auto& [kernel, kind, pageable, is_node] : *kernels_) {
      if (!is_node) continue;
      Node& node =
          nodes.emplace_back(Node{.kind = kind, .name = kernel.name, .pageable = pageable});
      if (nodes.size() > 1) node.after.push_back(nodes.size() - 2);
      node.arguments.reserve(kernel.parameters.size());
      for (const auto& [type, offset, size] : kernel.parameters) {
        node.arguments.push_back(
            {type, std::string(reinterpret_cast<const char*>(&kernel.arguments[offset]), size)});
      }
    }
    return nodes;
  }

  std::unique_ptr<internal::ExecutableImpl> Instantiate() override {
    return std::make_unique<CpuExecutable>(kernels_);
  }

 private:
  Kernels kernels_;
};

}  // namespace

std::unique_ptr<internal::GraphImpl> MakeGraph(std::vector<RecordedKernel> kernels) {
  return std::make_unique<CpuGraph>(
      std::make_shared<const std::vector<RecordedKernel>>(std::move(kernels)));
}

}  // namespace stepgraph::cpu

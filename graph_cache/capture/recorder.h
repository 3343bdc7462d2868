#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "audit.h"
#include "buffer_watch.h"
#include "run/step_call.h"
#include "stepgraph/engine/stream.h"
#include "stepgraph/internal/ledger_writer.h"
#include "stepgraph/internal/policy.h"

namespace stepgraph::internal {

// A body's work, vetted but not yet ready to launch.
struct Recording {
  Graph graph;
  std::vector<Node> nodes;
  SharedOutputs outputs;
};

// What the cache keeps for a key.
struct Compiled final : Policy::Payload {
  Compiled(Graph graph, Executable executable)
      : graph(std::move(graph)), executable(std::move(executable)) {}

  Graph graph;
  Executable executable;
  SharedOutputs outputs;
  BufferWatch watch;
  LedgerWriter::Account account;
};

// Turns a body into a graph, adding the time of each stage to `us`.
class Recorder {
 public:
  Recorder(const Stream& stream, const Options& options);

  // `phase` is kRecord or kAudit.
  Recording Record(StepCall& work, Phase phase, ByPhase<double>& us) const;
  std::unique_ptr<Compiled> Compile(Recording recording, ByPhase<double>& us) const;
  // If nothing differs for certain, the graph's buffers are watched afresh.
  AuditFindings Audit(Compiled& compiled, const Recording& now, ByPhase<double>& us) const;

 private:
  BufferWatch Watch(std::span<const Node> nodes) const;

  Stream stream_;
  CaptureOptions capture_;
  bool watch_buffers_;
};

}  // namespace stepgraph::internal

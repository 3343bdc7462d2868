#include "recorder.h"

#include <utility>

#include "graph_nodes.h"
#include "stepgraph/internal/profiling.h"

namespace stepgraph::internal {
namespace {

// Times a stage, and shows it to profilers.
class Stage {
 public:
  Stage(Device device, Phase phase, ByPhase<double>& us)
      : device_(device.impl()),
        range_(Name(phase).data()),  // NOLINT(bugprone-suspicious-stringview-data-usage)
        phase_(phase),
        us_(us),
        begin_(device_.NowMicroseconds()) {}
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage() {
    const double elapsed = device_.NowMicroseconds() - begin_;
    us_[phase_] += elapsed;
    if (phase_ != Phase::kAudit) us_[Phase::kCapture] += elapsed;
  }

 private:
  DeviceImpl& device_;
  ProfilerRange range_;
  Phase phase_;
  ByPhase<double>& us_;
  double begin_;
};

}  // namespace

Recorder::Recorder(const Stream& stream, const Options& options)
    : stream_(stream),
      capture_{.guard_default_stream = options.guard_default_stream},
      watch_buffers_(options.audit != Audit::kOff) {}

Recording Recorder::Record(StepCall& work, Phase phase, ByPhase<double>& us) const {
  const Stage stage(stream_.device(), phase, us);
  SharedOutputs outputs;
  Graph graph = stream_.Capture([&] { outputs = work.Body(); }, capture_);
  std::vector<Node> nodes = ReadNodes(graph);
  RequireReplayable(nodes);
  return {std::move(graph), std::move(nodes), std::move(outputs)};
}

std::unique_ptr<Compiled> Recorder::Compile(Recording recording, ByPhase<double>& us) const {
  std::unique_ptr<Compiled> compiled;
  {
    const Stage stage(stream_.device(), Phase::kInstantiate, us);
    Executable executable = recording.graph.Instantiate();
    compiled = std::make_unique<Compiled>(std::move(recording.graph), std::move(executable));
    compiled->outputs = recording.outputs;
    compiled->watch = Watch(recording.nodes);
    recording.nodes.clear();  // Freeing them takes time too.
  }
  const Stage stage(stream_.device(), Phase::kUpload, us);
  compiled->executable.Upload(stream_);
  return compiled;
}

AuditFindings Recorder::Audit(Compiled& compiled, const Recording& now, ByPhase<double>& us) const {
  const Stage stage(stream_.device(), Phase::kAudit, us);
  const std::vector<Node> frozen = ReadNodes(compiled.graph);
  AuditFindings findings = Compare(frozen, now.nodes);
  if (findings.error.empty() && now.outputs && *now.outputs != *compiled.outputs) {
    findings.error =
        "the step declares other outputs than before: put what they depend on in the key";
  }
  if (findings.error.empty()) compiled.watch = Watch(frozen);
  return findings;
}

BufferWatch Recorder::Watch(std::span<const Node> nodes) const {
  return watch_buffers_ ? BufferWatch(stream_.device().impl(), nodes) : BufferWatch();
}

}  // namespace stepgraph::internal

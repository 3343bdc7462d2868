#include "stepgraph/graph_cache/graph_cache.h"

#include <utility>

#include "check/replay_check.h"
#include "run/runner.h"
#include "stepgraph/internal/capture_gate.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/internal/resolve_options.h"

namespace stepgraph {
namespace {

class PlainCall final : public internal::StepCall {
 public:
  PlainCall(ListRef<Field> fields, FunctionRef<void(const Stream&)> body, const Stream& stream)
      : fields_(fields), body_(body), stream_(stream) {}

  std::int64_t Describe(internal::Key& key) override {
    for (const Field& field : fields_) {
      key.Add(field);
      const auto* number = std::get_if<std::int64_t>(&field.value);
      if (number != nullptr && field.name == "batch") key.batch = *number;
    }
    return key.batch;
  }

  internal::SharedOutputs Body() override {
    body_(stream_);
    return nullptr;
  }

 private:
  ListRef<Field> fields_;
  FunctionRef<void(const Stream&)> body_;
  const Stream& stream_;
};

}  // namespace

GraphCache::GraphCache(const Stream& stream, const Options& options) {
  Require(options.buckets.empty(),
          "a GraphCache cannot pad buffers that it does not own: use a Step, or round the key up "
          "yourself and pass the real row count in a StagedScalar");
  runner_ =
      internal::SharedHandle(internal::Runner::Create(stream, internal::ResolveOptions(options)));
}

void GraphCache::RunErased(ListRef<Field> key, FunctionRef<void(const Stream&)> body) {
  const internal::KeepAlive keep(*runner_);
  PlainCall call(key, body, runner_->stream());
  runner_->Run(call);
}

void GraphCache::PrepareErased(ListRef<Field> key, FunctionRef<void(const Stream&)> body,
                               const State& state) {
  const internal::KeepAlive keep(*runner_);
  PlainCall call(key, body, runner_->stream());
  runner_->Prepare(call, state);
}

void GraphCache::SetStrict(bool strict) { runner_->SetStrict(strict); }
void GraphCache::Invalidate() { runner_->Invalidate(); }

CheckReport GraphCache::Check(const State& state, int steps, FunctionRef<void(int)> iteration) {
  return CheckReplay(runner_.shared(), state, steps, iteration,
                     [](std::size_t /*slot*/) { return std::vector<internal::Contents>(); });
}

void GraphCache::OnStep(std::function<void(const StepRecord&)> callback) {
  runner_->OnStep([callback = std::move(callback)](const StepRecord& record, std::size_t /*slot*/) {
    if (callback) callback(record);
  });
}

const Ledger& GraphCache::ledger() {
  const internal::KeepAlive keep(*runner_);
  return runner_->Poll();
}

const Ledger& GraphCache::Drain() {
  const internal::KeepAlive keep(*runner_);
  return runner_->Drain();
}

const Stream& GraphCache::stream() const { return runner_->stream(); }
const Graph* GraphCache::graph() const { return runner_->graph(); }

}  // namespace stepgraph

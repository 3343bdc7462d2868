#pragma once

/// @file
/// Graphs for a step whose inputs, temporaries and outputs stepgraph owns.

#include <cstddef>
#include <functional>

#include "stepgraph/engine/function_ref.h"
#include "stepgraph/engine/handle.h"
#include "stepgraph/engine/state.h"
#include "stepgraph/graph_cache/check_report.h"
#include "stepgraph/graph_cache/field.h"
#include "stepgraph/graph_cache/input.h"
#include "stepgraph/graph_cache/ledger.h"
#include "stepgraph/graph_cache/options.h"
#include "stepgraph/graph_cache/result.h"
#include "stepgraph/graph_cache/step_context.h"

namespace stepgraph {

/// A GraphCache that also owns what goes stale in a graph: inputs, changing scalars, temporaries,
/// random numbers and outputs. What is said there of keys, errors and threads holds here too.
///
/// @code
/// sg::Step decay(device, [&](sg::StepContext& c) {
///   Sgd<<<4, 250, 0, sg::cuda::Native(c.stream())>>>(w, c.Scalar("lr"));
///   c.Output("first", sg::DeviceArray(w, {}));
/// });
/// std::cout << decay.Run({{"lr", 0.01}}).Value() << '\n';
/// @endcode
///
/// @throws Error as a GraphCache does, and kInvalidArgument for inputs that do not fit the body.
class Step {
 public:
  /// Keeps the stream and the body. What the body refers to must outlive the Step.
  Step(const Stream& stream, std::function<void(StepContext&)> body, const Options& options = {});

  /// Queues one step and returns, unless too many are in flight. The key is the name, shape and
  /// dtype of every input, and `fields`: add there whatever else the body branches on.
  Result Run(ListRef<Input> inputs = {}, ListRef<Field> fields = {});

  /// As GraphCache::Prepare, for the key of these inputs. The random position is restored too.
  void Prepare(ListRef<Input> example, const State& state, ListRef<Field> fields = {});
  /// As GraphCache::Check. It also compares the outputs, and restores the random position.
  CheckReport Check(const State& state, int steps, FunctionRef<void(int)> iteration);
  /// As GraphCache::SetStrict.
  void SetStrict(bool strict);
  /// As GraphCache::Invalidate.
  void Invalidate();
  /// As GraphCache::OnStep, with each step's outputs.
  void OnStep(std::function<void(const StepRecord&, const Result&)> callback);
  /// The steps that have finished by now. Never waits.
  const Ledger& ledger();
  /// Waits for all steps, and returns their ledger.
  const Ledger& Drain();
  /// The stream on which steps run.
  const Stream& stream() const;
  /// As GraphCache::graph.
  const Graph* graph() const;

  /// What the next step's random numbers depend on.
  RandomPosition random_position() const;
  /// Sets that, as when a run resumes. It causes no capture.
  void set_random_position(RandomPosition position);

  /// The memory set aside for temporaries: the most that any key needs.
  std::size_t temporary_bytes() const;

 private:
  class Impl;
  internal::Handle<Impl> impl_;
};

}  // namespace stepgraph

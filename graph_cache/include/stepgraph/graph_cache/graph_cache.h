#pragma once

/// @file
/// Graphs for a loop whose stream and buffers are yours.

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <type_traits>

#include "stepgraph/engine/function_ref.h"
#include "stepgraph/engine/state.h"
#include "stepgraph/engine/stream.h"
#include "stepgraph/graph_cache/check_report.h"
#include "stepgraph/graph_cache/field.h"
#include "stepgraph/graph_cache/ledger.h"
#include "stepgraph/graph_cache/options.h"

namespace stepgraph {

namespace internal {
class Runner;
}

/// Runs your step through one graph per key. You own the loop, the stream and the buffers.
///
/// A key's first call runs the body eagerly. The second records it and launches the graph. The
/// third records it once more, and throws kStaleGraph if that differs. Later calls only launch: the
/// body is not called, so the host values and addresses that it used are frozen. With
/// Audit::kRecurring, a few of those calls record and compare again.
///
/// One thread at a time may use a cache. Destroying it waits for its steps. If its own body or
/// callback destroys it, the call under way finishes first.
///
/// @code
/// sg::GraphCache graphs(sg::cuda::Borrow(native), {.audit = sg::Audit::kRecurring});
/// for (int i = 0; i < 1000; ++i) {
///   graphs.Run(128, [&] { Scale<<<4, 250, 0, native>>>(w, 0.5F); });
/// }
/// std::cout << sg::Summarize(graphs.Drain());
/// @endcode
///
/// @throws Error kInvalidArgument for bad options or misuse; kCapture if the body cannot be
/// recorded; and kStaleGraph if an audit finds that a replay would differ from it. After those two,
/// none of the step has run. What the body throws passes through, but during a recording another
/// `std::exception` is nested in a kCapture.
class GraphCache {
 public:
  /// Makes an empty cache. It keeps the stream, and waits for it once to align the clocks.
  explicit GraphCache(const Stream& stream, const Options& options = {});

  /// Queues one step and returns, unless too many are in flight. `body` takes a Stream, a
  /// cudaStream_t or nothing, and must queue all of its work on stream(). If a recording fails,
  /// this throws, nothing has run, and the cache can be used again.
  template <typename Body>
  void Run(ListRef<Field> key, Body&& body) {
    RunErased(key, [&](const Stream& on) { Invoke(body, on); });
  }
  /// The same, where the key is only the batch size.
  template <typename Body>
  void Run(std::int64_t batch, Body&& body) {
    Run({{"batch", batch}}, body);
  }
  /// The same for a real number. If it has a fraction, it is the field "value", and is not rounded.
  template <std::floating_point T, typename Body>
  void Run(T number, Body&& body) {
    Run({FieldOf(number)}, body);
  }

  /// Captures ahead of time: warms up, puts `state` back as it was, and records. It waits for the
  /// device, and counts as no step. The key's first two calls are audited.
  template <typename Body>
  void Prepare(ListRef<Field> key, Body&& body, const State& state) {
    PrepareErased(key, [&](const Stream& on) { Invoke(body, on); }, state);
  }
  /// The same, where the key is only the batch size.
  template <typename Body>
  void Prepare(std::int64_t batch, Body&& body, const State& state) {
    Prepare({{"batch", batch}}, body, state);
  }
  /// The same for a real number, as in Run.
  template <std::floating_point T, typename Body>
  void Prepare(T number, Body&& body, const State& state) {
    Prepare({FieldOf(number)}, body, state);
  }

  /// While strict, a call that finds no graph throws kCapture, and nothing falls back.
  void SetStrict(bool strict);
  /// Drops every graph, and forgets every failure. Steps in flight finish.
  void Invalidate();

  /// The replay check. `iteration(i)` does what your loop does on its pass i, from 0, including its
  /// calls of Run. Each pass is run from the same state, eagerly and through graphs, and `state` is
  /// compared. The state, the graphs and the ledger are left as they were.
  CheckReport Check(const State& state, int steps, FunctionRef<void(int)> iteration);

  /// Called for each finished step, in order, on your thread, from a later Run, ledger or Drain.
  void OnStep(std::function<void(const StepRecord&)> callback);
  /// The steps that have finished by now. Never waits. The ledger lives as long as the cache, and
  /// later calls change it.
  const Ledger& ledger();
  /// Waits for all steps, and aligns the clocks again.
  const Ledger& Drain();

  /// The stream on which the body must queue its work.
  const Stream& stream() const;
  /// The latest step's graph, or null if it ran eagerly. Valid until the next call that is not
  /// const.
  const Graph* graph() const;

  /// @private
  const std::shared_ptr<internal::Runner>& impl() const { return runner_.shared(); }

  /// Takes over its graphs and its ledger.
  GraphCache(GraphCache&&) noexcept = default;
  /// Likewise.
  GraphCache& operator=(GraphCache&&) noexcept = default;
  /// Waits for the steps, and writes the reports that STEPGRAPH_REPORT asks for.
  ~GraphCache() = default;

 private:
  static Field FieldOf(double number) {
    const auto whole = number > -0x1p63 && number < 0x1p63 ? static_cast<std::int64_t>(number) : 0;
    return static_cast<double>(whole) == number ? Field("batch", whole) : Field("value", number);
  }
  template <typename Body>
  static void Invoke(Body& body, const Stream& stream) {
    if constexpr (std::is_invocable_v<Body&, const Stream&>) {
      body(stream);
    } else if constexpr (std::is_invocable_v<Body&, CUstream_st*>) {
      body(cuda::Native(stream));
    } else {
      body();
    }
  }
  void RunErased(ListRef<Field> key, FunctionRef<void(const Stream&)> body);
  void PrepareErased(ListRef<Field> key, FunctionRef<void(const Stream&)> body, const State& state);

  internal::SharedHandle<internal::Runner> runner_;
};

}  // namespace stepgraph

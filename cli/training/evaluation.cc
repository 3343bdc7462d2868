#include "evaluation.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <utility>

#include "stepgraph/ops/autodiff.h"

namespace stepgraph::cli {
namespace {

std::int64_t CountCorrect(const std::vector<float>& scores,
                          const std::vector<std::int64_t>& labels) {
  const auto classes = static_cast<std::ptrdiff_t>(scores.size() / labels.size());
  std::int64_t correct = 0;
  auto row = scores.begin();
  for (const std::int64_t label : labels) {
    const auto best = std::max_element(row, row + classes);
    correct += best - row == label && !std::isnan(*best) ? 1 : 0;
    row += classes;
  }
  return correct;
}

// Adds the split's loss and accuracy to `metrics`. Returns false if it was told to stop.
bool EvaluateSplit(const Model& model, const Split& split, const std::string& name,
                   const Stream& stream, const Options& options, Loader loader,
                   FunctionRef<bool()> goes_on, Metrics& metrics) {
  const std::string& labels = model.dataset().labels;
  bool has_loss = false;
  bool has_scores = false;
  const auto body = [&](StepContext& c) {
    const NoGradient no_gradient;
    const auto [loss, scores] = model.workload->Forward(c, /*training=*/false);
    has_loss = loss.defined();
    has_scores = scores.defined() && !labels.empty();
    if (has_loss) c.Output("loss", loss);
    if (has_scores) {
      c.Output("scores", scores);
      c.Output("labels", c.Input(labels));
    }
  };
  std::deque<double> terms_in_flight;
  double loss = 0;
  double terms = 0;
  std::int64_t correct = 0;
  Step step(stream, body, options);
  step.OnStep([&](const StepRecord& /*record*/, const Result& result) {
    if (has_loss) loss += result.Value("loss") * terms_in_flight.front();
    terms += terms_in_flight.front();
    terms_in_flight.pop_front();
    if (has_scores) {
      correct += CountCorrect(result.Values("scores"), result.Values<std::int64_t>("labels"));
    }
  });
  for (std::int64_t i = 0; i < loader.batches_per_epoch(); ++i) {
    if (!goes_on()) return false;
    std::vector<Input>& inputs = loader.Load(i);
    if (loader.terms() == 0) continue;
    inputs.emplace_back("lr", 0);
    terms_in_flight.push_back(static_cast<double>(loader.terms()));
    step.Run(inputs);
    if (!has_loss && !has_scores) break;
  }
  step.Drain();
  if (has_loss) metrics[name + "_loss"] = loss / terms;
  if (has_scores) {
    metrics[name + "_accuracy"] =
        static_cast<double>(correct) / static_cast<double>(split.samples());
  }
  return true;
}

}  // namespace

std::optional<Metrics> Evaluate(const Model& model, const Stream& stream, const Options& options,
                                const Loader::Options& loading,
                                FunctionRef<bool(std::int64_t, std::int64_t)> goes_on) {
  const Dataset& dataset = model.dataset();
  const auto batches = [&](const Split& split) {
    return (split.samples() + loading.batch - 1) / loading.batch;
  };
  std::int64_t done = 0;
  const auto next = [&] {
    return goes_on(done++, batches(dataset.validation) + batches(dataset.test));
  };
  Metrics metrics;
  for (const auto& [split, name] :
       {std::pair(&dataset.validation, "validation"), {&dataset.test, "test"}}) {
    if (split->samples() > 0 &&
        !EvaluateSplit(model, *split, name, stream, options, {*split, loading}, next, metrics)) {
      return std::nullopt;
    }
  }
  return metrics;
}

}  // namespace stepgraph::cli

#pragma once

/// @file
/// Optimizers, and a schedule for their learning rate.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "stepgraph/engine/handle.h"
#include "stepgraph/engine/live.h"
#include "stepgraph/engine/state.h"
#include "stepgraph/ops/parameters.h"

namespace stepgraph {

/// A setting that is either fixed, or a live scalar that may follow a schedule.
///
/// @code
/// const auto body = [&](sg::StepContext& c) {
///   optimizer.Update(c.Scalar("lr"), {.weight_decay = 0.01});
/// };
/// @endcode
///
/// It throws nothing.
struct Setting {
  /// A value that a graph freezes.
  Setting(double fixed) : fixed(static_cast<float>(fixed)) {}
  /// A value that is read in each step.
  Setting(LiveScalar live) : live(live.address()) {}

  float fixed = 0;              ///< Used if `live` is null.
  const float* live = nullptr;  ///< In device memory.
};

/// PyTorch's SGD, Adam and AdamW, as one kernel over all parameters. It counts steps on the device.
///
/// @code
/// const sg::Optimizer adam(parameters, {.kind = sg::Optimizer::Kind::kAdamW, .clip = 1});
/// sg::Step train(device, [&](sg::StepContext& c) {
///   sg::Backward(sg::MeanSquaredError(parameters["scale"] * c.Input("x"), c.Input("y")));
///   adam.Update(c.Scalar("lr"));
/// });
/// @endcode
///
/// @throws Error kInvalidArgument for a setting out of its range, for a group that holds no weight,
/// if it is made inside a step, or if it is asked for a momentum or a norm that it lacks.
class Optimizer {
 public:
  /// The rule of the update.
  enum class Kind : std::uint8_t {
    kSgd,    ///< With or without momentum.
    kAdam,   ///< Weight decay is added to the gradient.
    kAdamW,  ///< Weight decay is applied to the weight.
  };

  /// Settings that are fixed for the whole run.
  struct Options {
    Kind kind = Kind::kAdam;  ///< SGD, Adam or AdamW.
    double momentum = 0;      ///< Of SGD.
    double weight_decay = 0;  ///< Of the weights that are in no group.
    double beta1 = 0.9;       ///< Of Adam's mean gradient.
    double beta2 = 0.999;     ///< Of Adam's mean squared gradient.
    double epsilon = 1e-8;    ///< Added to Adam's denominator.
    /// If above 0, gradients are scaled down to this norm, taken over all parameters.
    double clip = 0;
    /// Whether a step with an infinite or NaN gradient changes nothing, not even the step count.
    /// This and clipping share one more kernel.
    bool skip_nonfinite = false;
  };

  /// Weights with a decay of their own. Each is in the first group that holds it, if any does. To
  /// spare biases and norms: `{[](auto& name, auto& shape) { return shape.rank() < 2; }, 0}`.
  struct Group {
    /// Whether a weight belongs to the group.
    std::function<bool(const std::string& name, const Shape& shape)> holds;
    /// In place of Options::weight_decay.
    double weight_decay = 0;
  };

  /// For settings that change during training.
  struct Overrides {
    std::optional<Setting> momentum;      ///< Options::momentum must not be 0.
    std::optional<Setting> weight_decay;  ///< Of the weights that are in no group.
    /// Multiplies the gradients first: one over a loss scale, or over the steps accumulated.
    Setting gradient_scale = 1;
  };

  /// Make it outside any step. It keeps the parameters alive, and copies share its state. A group
  /// that holds no weight is refused.
  Optimizer(const Parameters& parameters, const Options& options,
            const std::vector<Group>& groups = {});

  /// Queues one update from the gradients as they are at this point of the stream.
  void Update(Setting learning_rate) const { Update(learning_rate, Overrides()); }
  /// The same, with further settings that may be live.
  void Update(Setting learning_rate, const Overrides& overrides) const;

  /// With clipping or skipping: the latest norm, before clipping, as a single float32.
  Tensor gradient_norm() const;
  /// The updates made, and those skipped: an int64 tensor of two elements.
  Tensor counts() const;

  /// Its own moments and counts, without the weights.
  State state() const;

 private:
  struct Impl;
  internal::SharedHandle<const Impl> impl_;
};

/// The learning rate for `step`, from 0: it falls from `peak` to 0 at `total_steps`.
double CosineSchedule(double peak, std::int64_t step, std::int64_t total_steps);

}  // namespace stepgraph

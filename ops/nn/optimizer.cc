#include "stepgraph/ops/optimizer.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/optimizer.h"
#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/internal/require.h"
#include "tensors/parameter_store.h"
#include "tensors/tensor_access.h"

namespace stepgraph {
namespace {

Tensor Zeros(Device device, const Shape& shape, DType dtype = DType::kFloat32) {
  Tensor tensor = Tensor::Empty(device, shape, dtype);
  Clear(tensor);
  return tensor;
}

void Validate(const Optimizer::Options& options) {
  const auto within = [](const char* name, double value, double limit) {
    Require(value >= 0 && value < limit,
            "the optimizer's %s is %g, and must be at least 0 and below %g", name, value, limit);
  };
  within("momentum", options.momentum, 1);
  within("beta1", options.beta1, 1);
  within("beta2", options.beta2, 1);
  within("weight decay", options.weight_decay, INFINITY);
  within("clip", options.clip, INFINITY);
  Require(static_cast<float>(options.epsilon) > 0,
          "the optimizer's epsilon is %g, and must be above 0", options.epsilon);
  Require(options.momentum == 0 || options.kind == Optimizer::Kind::kSgd, "only SGD has momentum");
}

// The table that kernels::DecayAt reads, or nothing without groups.
Tensor DecaysOf(const internal::ParameterStore& store,
                const std::vector<Optimizer::Group>& groups) {
  if (groups.empty()) return {};
  std::vector<float> decays(
      static_cast<std::size_t>(store.weights().elements() / kernels::kWeightAlignment), -1);
  for (std::size_t number = 0; number < groups.size(); ++number) {
    const Optimizer::Group& group = groups[number];
    Require(group.weight_decay >= 0 && group.weight_decay < INFINITY,
            "the weight decay of the optimizer's group %d is %g, and must be finite and at least 0",
            number, group.weight_decay);
    bool used = false;
    for (const auto& [name, weight, offset] : store.entries()) {
      if (offset < 0 || weight.elements() == 0) continue;
      const auto first = decays.begin() + offset / kernels::kWeightAlignment;
      if (*first >= 0 || !group.holds || !group.holds(name, weight.shape())) continue;
      used = true;
      std::fill_n(first, kernels::DivideUp(weight.elements(), kernels::kWeightAlignment),
                  static_cast<float>(group.weight_decay));
    }
    Require(used, "the optimizer's group %d holds no weight that is not in an earlier one", number);
  }
  return Tensor::FromHost(store.device, HostArray(decays));
}

}  // namespace

struct Optimizer::Impl {
  Impl(const Parameters& parameters, const Options& options, const std::vector<Group>& groups)
      : store(parameters.impl()),
        options(options),
        weights(store->weights()),
        gradients(store->gradients()),
        decays(DecaysOf(*store, groups)),
        counts(Zeros(store->device, {2}, DType::kInt64)),
        arrivals(Zeros(store->device, {}, DType::kUInt32)) {
    const Device device = store->device;
    if (options.kind != Kind::kSgd || options.momentum > 0) first = Zeros(device, weights.shape());
    if (options.kind != Kind::kSgd) second = Zeros(device, weights.shape());
    if (options.clip > 0 || options.skip_nonfinite) {
      sums = Zeros(device, {kernels::InParts(device, weights.elements(), 1).parts});
      norm = Zeros(device, {});
    }
    store->sealed = true;
  }

  std::shared_ptr<internal::ParameterStore> store;
  Options options;
  Tensor weights, gradients, decays;
  Tensor counts, arrivals;  // For ClipAndCount, as are `sums` and `norm`.
  Tensor first, second;     // SGD's velocity, or Adam's two moments.
  Tensor sums, norm;
};

Optimizer::Optimizer(const Parameters& parameters, const Options& options,
                     const std::vector<Group>& groups) {
  Require(internal::Context::Current() == nullptr,
          "an optimizer must be made outside the step, or it would start afresh on every call");
  Validate(options);
  impl_ = internal::SharedHandle(std::make_shared<const Impl>(parameters, options, groups));
}

void Optimizer::Update(Setting learning_rate, const Overrides& overrides) const {
  const Impl& self = *impl_;
  const Options& options = self.options;
  Require(!overrides.momentum || options.momentum > 0,
          "to schedule momentum, make an SGD optimizer with some");
  const Device device = self.store->device;
  const Index n = self.weights.elements();
  const Setting decay = overrides.weight_decay.value_or(options.weight_decay);
  const Setting scale = overrides.gradient_scale;
  const kernels::ClipAndCount prologue{
      DataOrNull(self.sums),          self.sums.elements(),
      DataOrNull(self.norm),          self.counts.data<Index>(),
      self.arrivals.data<unsigned>(), static_cast<float>(options.clip),
      options.skip_nonfinite ? 1 : 0};
  if (self.sums.defined()) {
    kLaunch<kernels::SumSquares>(device, Width::OfRows(prologue.parts, n / prologue.parts),
                                 self.sums.data(), self.gradients.data(), n, prologue.parts,
                                 scale.live, scale.fixed);
  }
  if (options.kind == Kind::kSgd) {
    const Setting momentum = overrides.momentum.value_or(options.momentum);
    kLaunch<kernels::SgdUpdate>(device, Width::OfMap(n), self.weights.data(), self.gradients.data(),
                                learning_rate.fixed, learning_rate.live, decay.fixed, decay.live,
                                scale.fixed, scale.live, momentum.fixed, momentum.live,
                                DataOrNull(self.first), n, prologue, DataOrNull(self.decays));
  } else {
    const auto narrow = [](double value) { return static_cast<float>(value); };
    const kernels::AdamConstants constants{
        narrow(1 - options.beta1),       narrow(1 - options.beta2),
        narrow(std::log(options.beta1)), narrow(std::log(options.beta2)),
        narrow(options.epsilon),         options.kind == Kind::kAdamW ? 1 : 0};
    kLaunch<kernels::AdamUpdate>(
        device, Width::OfMap(n), self.weights.data(), self.gradients.data(), learning_rate.fixed,
        learning_rate.live, decay.fixed, decay.live, scale.fixed, scale.live, self.first.data(),
        self.second.data(), n, prologue, constants, DataOrNull(self.decays));
  }
  self.store->gradient_store->Consume();
}

Tensor Optimizer::gradient_norm() const {
  Require(impl_->norm.defined(),
          "the gradients' norm is computed only with clip or skip_nonfinite");
  return impl_->norm;
}

Tensor Optimizer::counts() const { return impl_->counts; }

State Optimizer::state() const {
  const Impl& self = *impl_;
  State state;
  state.Add("optimizer.counts", self.counts);
  if (self.second.defined()) {
    state.Add(self.store->Split(self.first, "optimizer.exp_avg."));
    state.Add(self.store->Split(self.second, "optimizer.exp_avg_sq."));
  } else if (self.first.defined()) {
    state.Add(self.store->Split(self.first, "optimizer.momentum_buffer."));
  }
  return state;
}

double CosineSchedule(double peak, std::int64_t step, std::int64_t total_steps) {
  Require(total_steps > 0, "a schedule needs at least one step, not %d", total_steps);
  const double progress = static_cast<double>(std::clamp<std::int64_t>(step, 0, total_steps)) /
                          static_cast<double>(total_steps);
  return peak * (1 + std::cos(std::numbers::pi * progress)) / 2;
}

}  // namespace stepgraph

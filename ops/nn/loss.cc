#include "stepgraph/ops/loss.h"

#include <algorithm>

#include "kernels/elementwise.h"
#include "kernels/loss.h"
#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/ops/elementwise.h"
#include "stepgraph/ops/reduce.h"
#include "tensors/gradient_store.h"
#include "tensors/tensor_access.h"

namespace stepgraph {
namespace {

// Up to this many scores, one block computes the mean and the gradient too, sparing two launches.
constexpr Index kOneBlockScores = 1 << 12;
// One block adds up the terms of this many rows. More are first summed in parts.
constexpr Index kOneBlockTerms = 1 << 13;

kernels::Pair* Pairs(const Tensor& tensor) {
  return reinterpret_cast<kernels::Pair*>(tensor.data());
}

// For a loss whose forward pass already computed its `gradient` with respect to `input`.
Tensor WithKnownGradient(const Tensor& loss, const Tensor& input, const Tensor& gradient) {
  return WithGradient(loss, {input}, [gradient](const Tensor& dy, InputGradients& to) {
    if (internal::IsUnitGradient(dy)) return to.Add(0, gradient);
    const auto [dx, add] = to.Into(0);
    kLaunch<kernels::ScaleAndAdd>(dx.device(), Width::OfMap(dx.elements()), dx.data(),
                                  gradient.data(), dy.data(), add ? dx.data() : nullptr,
                                  dx.elements());
  });
}

}  // namespace

Tensor CrossEntropy(const Tensor& scores, const Tensor& labels) {
  RequireFloats("CrossEntropy", {&scores});
  const bool wide = RequireIntegers("CrossEntropy", labels, scores.device());
  const Shape& shape = scores.shape();
  if (shape.rank() == 0 || shape[-1] == 0 ||
      !std::ranges::equal(shape.dims().first(shape.dims().size() - 1), labels.shape().dims())) {
    Reject("CrossEntropy: scores of %s need a label for each row, and the labels are %s",
           shape.ToString(), labels.shape().ToString());
  }
  RequireSamePadding("CrossEntropy", scores, labels);
  const Device device = scores.device();
  const Index rows = labels.elements();
  const Index classes = shape[-1];
  const void* label_data = ArrayView(labels).data;
  Require(classes <= INT32_MAX, "CrossEntropy: %d classes are more than 2^31 - 1", classes);
  const Tensor mean = Tensor::Empty(device, {2});
  const Tensor loss = TensorAccess::View(mean, {}, 0);
  const Tensor exps = Tensor::Empty(device, {rows, 2});
  Tensor terms = Tensor::Empty(device, {rows, 2});
  if (scores.elements() <= kOneBlockScores) {
    const Tensor gradient = internal::WantsGradient({&scores}) ? Tensor::Like(scores) : Tensor();
    kLaunch<kernels::CrossEntropy>(device, Width::OneBlock(classes), mean.data(),
                                   DataOrNull(gradient), Pairs(terms), Pairs(exps), scores.data(),
                                   label_data, wide, labels.Live(), {rows, classes});
    return WithKnownGradient(loss, scores, gradient);
  }
  LaunchOnRows<kernels::CrossEntropy>(device, rows, classes, nullptr, nullptr, Pairs(terms),
                                      Pairs(exps), scores.data(), label_data, wide, labels.Live());
  if (rows > kOneBlockTerms) terms = Sum(terms, {0});
  kLaunch<kernels::MeanOfRows>(device, Width::OneBlock(), mean.data(), Pairs(terms),
                               terms.elements() / 2);
  return WithGradient(loss, {scores}, [=](const Tensor& dy, InputGradients& to) {
    const Tensor dx = Tensor::Like(scores);
    kLaunch<kernels::CrossEntropyBackward>(
        device, Width::OfCells(rows, classes), dx.data(), dy.data(), scores.data(), Pairs(exps),
        mean.data(), ArrayView(labels).data, wide, rows, classes, labels.Live());
    to.Add(0, dx);
  });
}

Tensor MeanSquaredError(const Tensor& prediction, const Tensor& target) {
  RequireSameShape("MeanSquaredError", prediction, target);
  return Mean(Square(prediction - target));
}

Tensor BinaryCrossEntropy(const Tensor& logits, const Tensor& targets) {
  RequireSameShape("BinaryCrossEntropy", logits, targets);
  return Mean(Softplus(logits) - logits * targets);
}

}  // namespace stepgraph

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

// Up to this many scores, one block computes the mean as well, which spares a second launch.
constexpr Index kOneBlockScores = 1 << 14;
// Every block counts the labels for itself, so more blocks than a GPU runs at once only add work.
constexpr Index kMostThreads = 512 * kernels::kBlockThreads;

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
  const Tensor mean = Tensor::Empty(device, {});
  const Tensor losses = Tensor::Empty(device, {rows});
  const Tensor gradient = internal::WantsGradient({&scores}) ? Tensor::Like(scores) : Tensor();
  const bool small = scores.elements() <= kOneBlockScores;
  const Width width = small ? Width::OneBlock()
                            : Width{std::min(Width::OfRows(rows, classes).threads, kMostThreads)};
  kLaunch<kernels::CrossEntropy>(device, width, small ? mean.data() : nullptr, losses.data(),
                                 DataOrNull(gradient), scores.data(), label_data, wide, rows,
                                 classes, labels.Live());
  if (!small) {
    kLaunch<kernels::MeanOfRows>(device, Width::OneBlock(), mean.data(), losses.data(), label_data,
                                 wide, labels.Live());
  }
  return WithKnownGradient(mean, scores, gradient);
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

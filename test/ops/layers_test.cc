#include <cmath>
#include <map>

#include "cache_testing.h"
#include "stepgraph/internal/context.h"
#include "stepgraph/ops.h"

namespace stepgraph {
namespace {

SUITE_ON_ALL_BACKENDS(Layers);

TEST_P(Layers, EvaluatingChangesNoStatisticAndDrawsNoMask) {
  Parameters parameters(device);
  const BatchNorm norm(parameters, "norm", 1);
  bool training = true;
  Step step(stream,
            [&](StepContext& c) {
              c.Output("y", Dropout(norm(c.Input("x"), training), training ? 0.5F : 0));
            },
            {.buckets = {8}});
  const std::vector<float> x = {1, 2, 3, 4, 5};
  const auto run = [&](bool train) {
    training = train;
    return step.Run({{"x", HostArray(x.data(), {5, 1})}}, {{"training", training}}).Values();
  };
  for (int round = 1; round <= 5; ++round) {
    run(true);
    EXPECT_EQ(run(false), run(false));
    const double kept = std::pow(0.9, round);
    EXPECT_NEAR(norm.running_mean.Item(), 3 * (1 - kept), 1e-6);
    EXPECT_NEAR(norm.running_var.Item(), kept + 2.5 * (1 - kept), 1e-6);
    EXPECT_THAT(norm.num_batches_tracked.ToHost<std::int64_t>(), ElementsAre(round));
  }
}

TEST_P(Layers, BatchNormLosesNoDigitsToALargeMean) {
  Parameters parameters(device);
  std::vector<float> x(2000);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = i % 2 == 0 ? 9999 : 10001;
  const Tensor y = BatchNorm(parameters, "norm", 1)(
      Tensor::FromHost(device, HostArray(x.data(), {2000, 1})), true);
  EXPECT_THAT(Square(y).ToHost(), Each(FloatNear(1, 0.01F)));
}

TEST_P(Layers, ALayerLearnsFromTheStepThatUnfreezesIt) {
  Parameters parameters(device);
  const Tensor frozen = parameters.Add("frozen", {}, Init::Constant(0));
  const Tensor other = parameters.Add("other", {}, Init::Constant(0));
  const Optimizer sgd(parameters, {.kind = Optimizer::Kind::kSgd});
  int i = 0;
  Step step(stream, [&](StepContext& c) {
    Backward((other + (i < 5 ? frozen.Detach() : frozen)) * c.Scalar("scale"));
    sgd.Update(1);
  });
  for (i = 1; i <= 10; ++i) step.Run({{"scale", 1.0 * i}}, {{"frozen", i < 5}});
  step.Drain();
  EXPECT_EQ(other.Item(), -55);
  EXPECT_EQ(frozen.Item(), -45);
}

TEST_P(Layers, AnOpThatWouldMixInPaddingRefuses) {
  const Tensor table = Tensor::FromHost(device, HostArray(std::vector<float>(16).data(), {4, 4}));
  const std::vector<std::function<void(const Tensor&)>> ops = {
      [](const Tensor& x) { Transpose(x); },
      [](const Tensor& x) { Slice(x, 0, 0, 1); },
      [](const Tensor& x) { Concat({x, x}, 0); },
      [](const Tensor& x) { Stack({x, x}, 0); },
      [](const Tensor& x) { return Linear(x)(x); },
      [](const Tensor& x) { ArgMax(x, 0); },
      [&](const Tensor& x) { Assign(table, x); },
      [](const Tensor& x) { Softmax(Sum(x, {1})); },
      [](const Tensor& x) { return x + Sum(x, {1}); },
      [&](const Tensor& x) { return x + table; },
      [&](const Tensor& x) { MatMul(table, x); },
  };
  for (const auto& op : ops) {
    Step step(stream, [&](StepContext& c) { op(c.Input("x")); }, {.buckets = {4}});
    EXPECT_THAT(
        Refusal([&] { step.Run({{"x", HostArray(std::vector<float>(12).data(), {3, 4})}}); }),
        HasSubstr("without buckets"));
  }
}

TEST_P(Layers, ShapesThatDoNotFitAreNamed) {
  const auto zeros = [&](const Shape& shape) {
    return Tensor::FromHost(device, HostArray(std::vector<float>(shape.elements()).data(), shape));
  };
  const Tensor x = zeros({2, 3});
  EXPECT_THAT(Refusal([&] { return x + zeros({2}); }),
              HasSubstr("[2, 3] and [2] do not broadcast"));
  EXPECT_THAT(Refusal([&] { MatMul(x, x); }), HasSubstr("[2, 3] cannot be multiplied by [2, 3]"));
  EXPECT_THAT(Refusal([&] { MeanSquaredError(zeros({2, 1}), zeros({2})); }),
              HasSubstr("[2, 1] and [2]"));
  EXPECT_THAT(Refusal([&] { Sum(x, {2}); }), HasSubstr("no axis 2"));
  EXPECT_THAT(Refusal([&] { Permute(x, {0, 0}); }), HasSubstr("each axis"));
  EXPECT_THAT(Refusal([&] { Slice(x, 1, 2, 4); }), HasSubstr("not within"));
  EXPECT_THAT(Refusal([&] { Concat({x, zeros({3, 3})}, 1); }),
              HasSubstr("may differ only in axis 1"));
  EXPECT_THAT(Refusal([&] { Gather(x, 1, ArgMax(x, 0)); }),
              HasSubstr("indices of [3] must match [2, 3]"));
  EXPECT_THAT(Refusal([&] { Assign(x, zeros({3})); }),
              HasSubstr("float32[2, 3], and the value float32[3]"));
  EXPECT_THAT(Refusal([&] { MaxPool2d(zeros({1, 4, 4, 2}), 3, 2, 2); }),
              HasSubstr("more than half the window"));
  EXPECT_THAT(Refusal([&] { MaxPool2d(zeros({1, 1, 4, 2}), 2); }),
              HasSubstr("does not fit an image of 1 by 4"));
  EXPECT_THAT(Refusal([&] { Conv2d(zeros({4, 3, 1, 1}), {}, 1, 0)(zeros({1, 3, 8, 8})); }),
              HasSubstr("last axis should hold 3 channels"));
}

TEST_P(Layers, AKernelHasTheNameOfItsOp) {
  Parameters parameters(device);
  const Tensor x = parameters.Add("x", {2, 2}, Init::Constant(1));
  const auto kernels_of = [&](const std::function<Tensor(const Tensor&)>& op) {
    Step step(stream, [&](StepContext&) { Backward(Sum(op(x)), Gradients::kReplace); });
    Repeat(3, [&] { step.Run({}); });
    return step.Drain().keys().front().kernels;
  };
  const auto has = [](const std::string& name) {
    return ::testing::Contains(::testing::Key(name));
  };

  const std::map<std::string, Tensor (*)(const Tensor&)> with_own_backward = {
      {"Affine", [](const Tensor& x) { return x * 2 + 1; }},
      {"Clamp", [](const Tensor& x) { return Clamp(x, 0, 2); }},
      {"Dropout", [](const Tensor& x) { return Dropout(x, 0.5F); }},
      {"Exp", Exp},
      {"Gelu", Gelu},
      {"Log", Log},
      {"Quotient", [](const Tensor& x) { return x / 2; }},
      {"Relu", Relu},
      {"ScaledReciprocal", [](const Tensor& x) { return 2 / x; }},
      {"Sigmoid", Sigmoid},
      {"Slice", [](const Tensor& x) { return Slice(x, 1, 0, 1); }},
      {"Softplus", Softplus},
      {"Sqrt", Sqrt},
      {"Square", Square},
      {"Tanh", Tanh},
  };
  for (const auto& [name, op] : with_own_backward) {
    EXPECT_THAT(kernels_of(op), AllOf(has(name), has(name + "Backward")));
  }
  // The backward passes of these are made of other ops.
  EXPECT_THAT(kernels_of([](const Tensor& x) { return x + x; }), has("Add"));
  EXPECT_THAT(kernels_of([](const Tensor& x) { return x - Exp(x); }), has("Subtract"));
  EXPECT_THAT(kernels_of([](const Tensor& x) { return x * x; }), has("Multiply"));
  EXPECT_THAT(kernels_of([](const Tensor& x) { return x / Exp(x); }), has("Divide"));
  EXPECT_THAT(kernels_of(Transpose), has("Permute"));
  EXPECT_THAT(kernels_of([](const Tensor& x) { return Sum(x, {0}); }), has("Broadcast"));
}

TEST_P(Layers, AttentionsMemoryIsLinearInTheLength) {
  const auto bytes = [&](std::int64_t length) {
    Parameters parameters(device);
    const Tensor x = parameters.Add("x", {1, length, 12}, Init::Normal(1));
    std::size_t peak = 0;
    Step(stream, [&](StepContext&) {
      Backward(Sum(CausalAttention(x, 1)));
      peak = internal::Context::Current()->arena.peak_bytes();
    }).Run();
    return peak;
  };
  EXPECT_GT(bytes(256), 256 * 12 * sizeof(float));
  EXPECT_LE(bytes(256), 4 * bytes(64));
}

TEST_P(Layers, AnIndexOutOfRangeShowsAndTouchesNothing) {
  Parameters parameters(device);
  const Embedding table(parameters, "table", 2, 1);
  const Tensor rows = table(Tensor::FromHost(device, HostArray(std::vector{1, 2, -1})));
  EXPECT_THAT(rows.ToHost(),
              ElementsAre(table.weight.ToHost()[1], ::testing::IsNan(), ::testing::IsNan()));
  Backward(Sum(rows));
  EXPECT_THAT(table.weight.gradient().ToHost(), ElementsAre(0, 1));
}

}  // namespace
}  // namespace stepgraph

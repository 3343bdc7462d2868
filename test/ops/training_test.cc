#include <cmath>
#include <set>

#include "cache_testing.h"
#include "stepgraph/ops/autodiff.h"
#include "stepgraph/ops/elementwise.h"
#include "stepgraph/ops/linear.h"
#include "stepgraph/ops/loss.h"
#include "stepgraph/ops/optimizer.h"
#include "stepgraph/ops/random.h"
#include "stepgraph/ops/safetensors.h"

namespace stepgraph {
namespace {

using Kind = Optimizer::Kind;

SUITE_ON_ALL_BACKENDS(Training);

// w · x, whose gradient is the input x.
struct DotProduct {
  DotProduct(Device device, std::int64_t size, const Optimizer::Options& options)
      : parameters(device),
        w(parameters.Add("w", {1, size}, Init::Constant(1))),
        optimizer(parameters, options) {}
  Tensor operator()(StepContext& c) const { return Linear(w)(c.Input("x")); }

  Parameters parameters;
  Tensor w;
  Optimizer optimizer;
};

struct Classifier {
  Classifier(const Stream& stream, const Options& options, std::int64_t inputs = 6)
      : inputs(inputs),
        parameters(stream.device(), 3),
        hidden(parameters, "hidden", inputs, 9),
        head(parameters, "head", 9, 4),
        adam(parameters, {}),
        step(
            stream,
            [this](StepContext& c) {
              const Tensor loss = CrossEntropy(
                  head(Dropout(hidden(c.Input("x"), Fused::kRelu), 0.3F)), c.Input("y"));
              Backward(loss);
              adam.Update(c.Scalar("lr"));
              c.Output("loss", loss);
            },
            options) {}

  float Run(std::int64_t rows, float scale = 1) {
    std::vector<float> x(rows * inputs);
    std::vector<std::int32_t> y(rows);
    for (std::size_t i = 0; i < x.size(); ++i) x[i] = scale * std::sin(static_cast<float>(i));
    for (std::size_t i = 0; i < y.size(); ++i) y[i] = static_cast<int>(i % 4);
    return step.Run({{"x", HostArray(x.data(), {rows, inputs})}, {"y", HostArray(y)}, {"lr", 0.01}})
        .Value();
  }
  State state() const { return parameters.state().Add(adam.state()); }

  std::int64_t inputs;
  Parameters parameters;
  Linear hidden, head;
  Optimizer adam;
  Step step;
};

TEST_P(Training, GraphAndEagerGiveEqualBitsAfterEveryCall) {
  Classifier graph(stream, {});
  Classifier eager(stream, {.mode = Mode::kEager});
  for (int call = 1; call <= 10; ++call) {
    EXPECT_EQ(graph.Run(call < 6 ? 8 : 5), eager.Run(call < 6 ? 8 : 5));
    EXPECT_EQ(graph.hidden.weight.ToHost(), eager.hidden.weight.ToHost());
  }
  EXPECT_THAT(graph.adam.counts().ToHost<std::int64_t>(), ElementsAre(10, 0));
}

TEST_P(Training, APaddedBatchTrainsAsTheUnpaddedOneWhateverThePaddingHeld) {
  Classifier padded(stream, {.buckets = {8}});
  Classifier exact(stream, {});
  const ScratchFolder folder;
  SaveSafetensors(folder / "start", padded.state(), device);
  Repeat(3, [&] {
    EXPECT_TRUE(std::isnan(padded.Run(8, NAN)) || std::isnan(padded.hidden.weight.ToHost()[0]));
  });
  Safetensors(folder / "start").CopyTo(padded.state(), device);
  padded.step.set_random_position({});
  // A library may sum in another order for another number of rows.
  for (const int rows : {5, 1, 8, 3, 7}) {
    EXPECT_NEAR(padded.Run(rows), exact.Run(rows), 1e-5);
    EXPECT_THAT(padded.hidden.weight.gradient().ToHost(),
                Pointwise(FloatNear(1e-5F), exact.hidden.weight.gradient().ToHost()));
  }
  EXPECT_EQ(padded.step.Drain().totals().captures, 1);
}

TEST_P(Training, ReloadingRepeatsTheSameStepsWithoutACapture) {
  Classifier model(stream, {});
  const ScratchFolder folder;
  const auto five_steps = [&] {
    return std::vector{model.Run(8), model.Run(8), model.Run(8), model.Run(8), model.Run(8)};
  };
  five_steps();
  SaveSafetensors(folder / "saved", model.state(), device);
  const RandomPosition position = model.step.random_position();
  const std::vector<float> first = five_steps();
  Safetensors(folder / "saved").CopyTo(model.state(), device);
  model.step.set_random_position(position);
  EXPECT_EQ(five_steps(), first);
  EXPECT_EQ(model.step.Drain().totals().captures, 1);
}

TEST_P(Training, EvictingAGraphLeavesTheLibrarysWorkspaceToTheOthers) {
  Classifier graph(stream, {.max_graphs = 2}, 2048);
  Classifier eager(stream, {.mode = Mode::kEager}, 2048);
  for (const int rows : {1, 1, 1, 2, 2, 2, 3, 3, 3}) EXPECT_EQ(graph.Run(rows), eager.Run(rows));
  EXPECT_EQ(graph.step.ledger().totals().evictions, 1);
  const Array<> canary(device, std::vector<float>(1 << 16, 7));
  Repeat(5, [&] { EXPECT_EQ(graph.Run(2), eager.Run(2)); });
  EXPECT_EQ(canary.Get(), std::vector<float>(1 << 16, 7));
}

TEST_P(Training, AdamMovesByTheLearningRateOnEveryStepInEveryBlock) {
  const DotProduct model(device, 3000, {});
  Step step(stream, [&](StepContext& c) {
    Backward(model(c));
    model.optimizer.Update(c.Scalar("lr"));
  });
  const std::vector<float> ones(3000, 1);
  Repeat(20, [&] { step.Run({{"x", HostArray(ones)}, {"lr", 0.1}}); });
  step.Drain();
  EXPECT_THAT(model.w.ToHost(), Each(FloatNear(-1, 1e-5F)));
}

TEST_P(Training, MomentumAndWeightDecayCanFollowSchedules) {
  const DotProduct model(device, 1, {.kind = Kind::kSgd, .momentum = 0.9});
  Step step(stream, [&](StepContext& c) {
    Backward(model(c));
    model.optimizer.Update(0.1,
                           {.momentum = c.Scalar("momentum"), .weight_decay = c.Scalar("decay")});
  });
  const float gradient = 2;
  double w = 1;
  double velocity = 0;
  for (int i = 0; i < 8; ++i) {
    step.Run({{"x", HostArray(&gradient, {1})}, {"momentum", 0.1 * i}, {"decay", 0.05 * i}});
    velocity = 0.1 * i * velocity + gradient + 0.05 * i * w;
    w -= 0.1 * velocity;
  }
  step.Drain();
  EXPECT_NEAR(model.w.Item(), w, 1e-5);
}

TEST_P(Training, EachGroupOfWeightsHasItsOwnDecay) {
  for (const Kind kind : {Kind::kSgd, Kind::kAdamW}) {
    Parameters parameters(device);
    const Tensor matrix = parameters.Add("matrix", {3, 7}, Init::Constant(1));
    const Tensor bias = parameters.Add("bias", {17}, Init::Constant(1));
    const Tensor gain = parameters.Add("gain", {1}, Init::Constant(1));
    const Optimizer::Group named{[](auto& name, auto&) { return name == "gain"; }, 0.25};
    const Optimizer::Group flat{[](auto&, auto& shape) { return shape.rank() < 2; }, 0};
    Optimizer(parameters, {.kind = kind, .weight_decay = 0.1}, {named, flat})
        .Update(1, {.weight_decay = 0.5});
    EXPECT_THAT(matrix.ToHost(), Each(0.5));
    EXPECT_THAT(bias.ToHost(), Each(1));
    EXPECT_EQ(gain.Item(), 0.75);
    const Optimizer::Group misspelt{[](auto& name, auto&) { return name == "gian"; }};
    EXPECT_THAT(Refusal([&] { Optimizer(parameters, {}, {flat, misspelt}); }),
                HasSubstr("group 1 holds no weight"));
    EXPECT_THAT(Refusal([&] { Optimizer(parameters, {}, {flat, named}); }), HasSubstr("earlier"));
  }
}

TEST_P(Training, AssignCarriesStateThroughReplaysAndNeverSpoilsAGradient) {
  Parameters parameters(device);
  const Tensor w = parameters.Add("w", {}, Init::Constant(2));
  const Tensor state = parameters.AddBuffer("state", {}, DType::kFloat32, 1);
  const auto five_steps = [&](bool copies, bool assigns_first) {
    Assign(state, Full(device, {}, 1));
    Step step(stream, [&](StepContext&) {
      const Tensor next = w * (copies ? state * 1 : state);
      if (assigns_first) Assign(state, next);
      Backward(next, Gradients::kReplace);
      if (!assigns_first) Assign(state, next);
    });
    Repeat(5, [&] { step.Run(); });
    step.Drain();
    return std::vector{state.Item(), w.gradient().Item()};
  };
  EXPECT_THAT(Refusal([&] { five_steps(false, true); }), HasSubstr("Call Assign after Backward"));
  EXPECT_THAT(five_steps(false, false), ElementsAre(32, 16));
  EXPECT_THAT(five_steps(true, true), ElementsAre(32, 16));
  EXPECT_THAT(Refusal([&] { Step(stream, [&](StepContext&) { Assign(state * 1, w); }).Run(); }),
              HasSubstr("would not outlast this call"));
}

TEST_P(Training, AFixedRateThatChangesIsCaughtByTheAudit) {
  const DotProduct model(device, 1, {.kind = Kind::kSgd});
  double rate = 0.1;
  Step step(stream, [&](StepContext& c) {
    Backward(model(c));
    model.optimizer.Update(rate);
  });
  const std::vector<float> x = {1};
  Repeat(2, [&] { step.Run({{"x", HostArray(x)}}); });
  rate = 0.09;
  EXPECT_THAT(ErrorOf(ErrorCode::kStaleGraph, [&] { step.Run({{"x", HostArray(x)}}); }),
              HasSubstr("argument 3 of SgdUpdate was 0.1, now 0.09"));
}

TEST_P(Training, AnotherTensorInAProductIsCaughtByTheAudit) {
  const DotProduct model(device, 1, {});
  const std::vector<float> one = {1};
  const std::vector<Tensor> batches = {Tensor::FromHost(device, HostArray(one)),
                                       Tensor::FromHost(device, HostArray(one))};
  std::size_t next = 0;
  Step step(stream, [&](StepContext&) { Linear(model.w)(batches[next++ % 2]); });
  Repeat(2, [&] { step.Run(); });
  EXPECT_THAT(ErrorOf(ErrorCode::kStaleGraph, [&] { step.Run(); }),
              HasSubstr("argument 2 of Gemm is an address that moved"));
}

TEST_P(Training, ClippingAndSkippingHappenOnTheDevice) {
  const DotProduct model(device, 2, {.kind = Kind::kSgd, .clip = 1, .skip_nonfinite = true});
  Step step(stream, [&](StepContext& c) {
    Backward(model(c));
    model.optimizer.Update(1);
    c.Output("norm", model.optimizer.gradient_norm());
  });
  for (const float first : {3.F, 3.F, INFINITY, NAN, 3.F}) {
    const float norm = step.Run({{"x", HostArray(std::vector{first, 4.F})}}).Value();
    EXPECT_EQ(norm == 5, first == 3);
  }
  EXPECT_THAT(model.w.ToHost(), Pointwise(FloatNear(1e-5F), {1 - 3 * 0.6F, 1 - 3 * 0.8F}));
  EXPECT_THAT(model.optimizer.counts().ToHost<std::int64_t>(), ElementsAre(3, 2));
}

TEST_P(Training, BranchingOnADeviceValueNamesTheLine) {
  const DotProduct model(device, 1, {});
  Step step(stream, [&](StepContext& c) {
    if (model(c).Item() > 0) c.Output("w", model.w);
  });
  const std::vector<float> x = {1};
  step.Run({{"x", HostArray(x)}});
  EXPECT_THAT(ErrorOf(ErrorCode::kCapture, [&] { step.Run({{"x", HostArray(x)}}); }),
              AllOf(HasSubstr("training_test.cc:"), HasSubstr("Decide on the device")));
}

TEST_P(Training, GradientsAccumulateOverStepsOnlyWhenAskedAndAreNeverLostSilently) {
  const DotProduct model(device, 1, {.kind = Kind::kSgd});
  Gradients gradients = Gradients::kAuto;
  Step micro(stream, [&](StepContext& c) { Backward(model(c), gradients); });
  const auto run = [&](float x) { micro.Run({{"x", HostArray(&x, {1})}}); };
  run(1);
  EXPECT_THAT(Refusal([&] { run(2); }), HasSubstr("Gradients::kAdd"));

  gradients = Gradients::kAdd;
  Step update(stream, [&](StepContext&) {
    model.optimizer.Update(0.1);
    model.parameters.ZeroGradients();
  });
  model.parameters.ZeroGradients();
  for (int window = 1; window <= 4; ++window) {
    for (const float x : {1.F, 2.F, 3.F, 4.F}) run(x);
    update.Run();
    update.Drain();
    EXPECT_NEAR(model.w.Item(), 1 - window, 1e-5);
  }
}

TEST_P(Training, TwoLossesInOneStepAdd) {
  const DotProduct model(device, 1, {.kind = Kind::kSgd});
  Step step(stream, [&](StepContext& c) {
    const Tensor loss = model(c);
    Backward(loss);
    EXPECT_THAT(Refusal([&] { Backward(loss); }), HasSubstr("already been through"));
    Backward(model(c));
    model.optimizer.Update(1);
  });
  Repeat(4, [&] { step.Run({{"x", HostArray(std::vector{1.F})}}); });
  step.Drain();
  EXPECT_EQ(model.w.Item(), -7);
}

TEST_P(Training, ReplaysDrawFreshMasksAndTheBackwardPassUsesTheSame) {
  Parameters parameters(device);
  const Tensor ones = parameters.Add("ones", {1, 4096}, Init::Constant(1));
  Step step(stream, [&](StepContext& c) {
    const Tensor y = Dropout(ones, 0.5F);
    Backward(Linear(ones.Detach())(y), Gradients::kReplace);
    c.Output("y", y);
    c.Output("gradient", ones.gradient());
  });
  std::set<std::vector<float>> masks;
  Repeat(10, [&] {
    const Result result = step.Run();
    const std::vector<float> y = result.Values("y");
    EXPECT_EQ(result.Values("gradient"), y);
    EXPECT_EQ(std::ranges::count(y, 0) + std::ranges::count(y, 2), 4096);
    EXPECT_NEAR(std::ranges::count(y, 0), 2048, 160);
    masks.insert(y);
  });
  EXPECT_THAT(masks, SizeIs(10));
}

TEST_P(Training, TheRandomIntegersAreTheCpusAndTheirDistributionsAreRight) {
  const auto draw = [](Device on) {
    const Tensor like = Tensor::Empty(on, {10001});
    return Step(on,
                [&](StepContext& c) {
                  toy::Words(c.stream(), c.Output<std::uint32_t>("words", {400}), 100, c.random());
                  c.Output("uniform", UniformLike(like));
                  c.Output("normal", NormalLike(like));
                },
                {.seed = 0xFEDCBA9876543210})
        .Run();
  };
  const Result result = draw(device);
  const Result on_cpu = draw(FreshDevice(Backend::kCpu));
  EXPECT_EQ(result.Values<std::uint32_t>("words"), on_cpu.Values<std::uint32_t>("words"));
  EXPECT_EQ(result.Values("uniform"), on_cpu.Values("uniform"));
  EXPECT_THAT(result.Values("normal"), Pointwise(FloatNear(1e-4F), on_cpu.Values("normal")));
  const auto moment = [&](const char* name, int power) {
    double sum = 0;
    for (const float value : result.Values(name)) sum += std::pow(value, power);
    return sum / 10001;
  };
  EXPECT_NEAR(moment("uniform", 1), 0.5, 0.015);
  EXPECT_NEAR(moment("normal", 1), 0, 0.05);
  EXPECT_NEAR(moment("normal", 2), 1, 0.07);
  EXPECT_NEAR(moment("normal", 4), 3, 0.5);
}

TEST_P(Training, LabelsThatAreIgnoredCountForNothingAndBadOnesShow) {
  const Tensor scores =
      Tensor::FromHost(device, HostArray(std::vector<float>{1000, 1000, NAN, NAN}.data(), {2, 2}));
  const auto loss = [&](std::int64_t first) {
    return CrossEntropy(scores,
                        Tensor::FromHost(device, HostArray(std::vector{first, kIgnoredLabel})))
        .Item();
  };
  EXPECT_NEAR(loss(1), std::log(2), 1e-6);
  EXPECT_TRUE(std::isnan(loss(2)));
  EXPECT_TRUE(std::isnan(loss(-1)));
}

TEST_P(Training, MistakesAreExplained) {
  Parameters parameters(device);
  const Linear layer(parameters, "layer", 3, 2);
  const Tensor x = Tensor::FromHost(device, HostArray(std::vector<float>(8).data(), {2, 4}));
  EXPECT_THAT(Refusal([&] { layer(x); }),
              HasSubstr("the input is [2, 4], and its last axis should hold 3"));
  EXPECT_THAT(Refusal([&] { CrossEntropy(x, x); }), HasSubstr("int32 or int64, not float32"));
  EXPECT_THAT(Refusal([&] { x.Reshape({3, -1}); }), HasSubstr("[2, 4] does not fit [3, -1]"));
  EXPECT_THAT(Refusal([&] { Dropout(x, 0.5F); }), HasSubstr("only inside"));
  EXPECT_THAT(Refusal([&] { parameters.Add("layer.bias", {1}, {}); }), HasSubstr("two parameters"));
  const Optimizer optimizer(parameters, {});
  EXPECT_THAT(Refusal([&] { parameters.Add("late", {1}, {}); }), HasSubstr("after an optimizer"));

  Tensor escaped;
  Step(stream, [&](StepContext&) { escaped = Dropout(x, 0.5F); }).Run();
  EXPECT_THAT(Refusal([&] { escaped.ToHost(); }), HasSubstr("after the call of the step"));
  Step padded(stream, [](StepContext& c) { Tensor(c.Input("x")).Reshape({2, 4}); },
              {.buckets = {8}});
  EXPECT_THAT(Refusal([&] { padded.Run({{"x", HostArray(std::vector{1.F})}}); }),
              HasSubstr("mix real rows with padding"));
}

TEST(Autodiff, ALongChainNeedsNoDeepStack) {
  Parameters parameters(FreshDevice(Backend::kCpu));
  const Tensor w = parameters.Add("w", {1}, {});
  for (const bool backward : {true, false}) {
    Tensor y = w;
    for (int i = 0; i < 200000; ++i) y = y.Reshape({1});
    if (backward) Backward(y);
  }
  EXPECT_EQ(w.gradient().Item(), 1);
}

}  // namespace
}  // namespace stepgraph

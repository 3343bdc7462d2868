// What the ops give at the edges of their numbers.

#include <cmath>
#include <numbers>
#include <span>

#include "cache_testing.h"
#include "stepgraph/engine/cpu.h"
#include "stepgraph/internal/elements.h"
#include "stepgraph/ops.h"

namespace stepgraph {
namespace {

using ::testing::IsNan;

SUITE_ON_ALL_BACKENDS(OpValues);

template <typename T = float>
Tensor TensorOf(Device device, const std::vector<T>& values) {
  return Tensor::FromHost(device, HostArray(values));
}

TEST_P(OpValues, ExpAndItsKinAreWithinFourUlp) {
  std::vector<float> x;
  for (int i = 0; i < 5000; ++i) {
    const auto size = static_cast<float>(87 * std::pow(0.99, i));
    x.insert(x.end(), {size, -size});
  }
  const auto expect_close = [&](Tensor (*op)(const Tensor&), double (*exact)(double)) {
    const std::vector<float> y = op(TensorOf(device, x)).ToHost();
    for (std::size_t i = 0; i < x.size(); ++i) {
      ASSERT_NEAR(y[i], exact(x[i]), std::abs(exact(x[i])) * 4 * 0x1p-23 + 0x1p-125) << x[i];
    }
  };
  expect_close(Exp, [](double v) { return std::exp(v); });
  expect_close(Tanh, [](double v) { return std::tanh(v); });
  expect_close(Sigmoid, [](double v) { return 1 / (1 + std::exp(-v)); });
  expect_close(Softplus, [](double v) { return std::log1p(std::exp(v)); });
  const Tensor ends = TensorOf(device, {-INFINITY, -200, 0, 88.8F, INFINITY, NAN});
  EXPECT_THAT(Exp(ends).ToHost(), ElementsAre(0, 0, 1, INFINITY, INFINITY, IsNan()));
  EXPECT_THAT(Tanh(ends).ToHost(), ElementsAre(-1, -1, 0, 1, 1, IsNan()));
  EXPECT_THAT(Softplus(ends).ToHost(),
              ElementsAre(0, 0, FloatNear(0.693147F, 1e-6F), 88.8F, INFINITY, IsNan()));
}

// On the CPU these sizes take Winograd's method, which mixes the pixels of a tile and parts them
// again.
TEST_P(OpValues, AConvolutionKeepsEachPixelToItsOwnWindows) {
  constexpr std::size_t kSide = 18;
  constexpr std::size_t kChannels = 16;
  Parameters parameters(device);
  const Conv2d layer(parameters, "layer", kChannels, kChannels, 3, {.padding = 1});
  const std::vector<float> bias = layer.bias.ToHost();
  for (const float value : {1e30F, NAN}) {
    for (const std::size_t place : {4, 5}) {
      std::vector<float> x(kSide * kSide * kChannels);
      x[(place * kSide + place) * kChannels] = value;
      const Tensor image = TensorOf(device, x).Reshape({1, kSide, kSide, kChannels});
      const std::vector<float> y = layer(image, Fused::kRelu).ToHost();
      const auto near = [=](std::size_t at) { return at + 1 >= place && at <= place + 1; };
      for (std::size_t i = 0; i < y.size(); ++i) {
        const bool sees = near(i / kChannels / kSide) && near(i / kChannels % kSide);
        if (sees) {
          ASSERT_TRUE(std::isnan(value) || y[i] == 0 || y[i] > 1e20F) << i;
        } else {
          ASSERT_EQ(y[i], std::max(bias[i % kChannels], 0.F)) << i;
        }
      }
    }
  }
}

TEST_P(OpValues, AReluHidesNoNanInEitherPass) {
  const auto expect_nans = [&](const Shape& x, const Shape& filters, auto apply) {
    Parameters parameters(device);
    const Tensor weight = parameters.Add("weight", filters, Init::Constant(1));
    const Tensor y = apply(weight, Full(device, x, NAN));
    EXPECT_THAT(y.ToHost(), Each(IsNan())) << x.ToString();
    Backward(Sum(Square(y)));
    EXPECT_THAT(weight.gradient().ToHost(), Each(IsNan())) << x.ToString();
  };
  const auto convolve = [](auto& weight, const auto& x) {
    return Conv2d(weight, {}, 1, 1)(x, Fused::kRelu);
  };
  expect_nans({1, 4, 4, 1}, {2, 1, 3, 3}, convolve);
  expect_nans({2, 16, 16, 16}, {16, 16, 3, 3}, convolve);
  // cuBLASLt has other kernels for other shapes, and not all of them keep a NaN.
  for (const auto& [rows, inputs, outputs] :
       {std::tuple(9, 3, 5), {9, 1, 5}, {1, 100, 100}, {17, 784, 32}, {128, 100, 100}}) {
    for (const bool tf32 : {true, false}) {
      AllowTf32(tf32);
      expect_nans({rows, inputs}, {outputs, inputs},
                  [](auto& weight, const auto& x) { return Linear(weight, {})(x, Fused::kRelu); });
    }
  }
  expect_nans({3}, {3}, [](auto& weight, const auto& x) { return Relu(weight + x); });
}

// The CPU takes these images four at a time, and the last of each thread's share may be fewer.
TEST_P(OpValues, AFusedReluReachesEveryImage) {
  Parameters parameters(device);
  const Tensor x = parameters.Add("x", {11, 32, 32, 1}, Init::Normal(1));
  const Conv2d layer(parameters, "layer", 1, 16, 1, {});
  EXPECT_LT(Max(Abs(layer(x, Fused::kRelu) - Relu(layer(x))).Reshape({-1}), 0).Item(), 1e-6F);
}

TEST_P(OpValues, NoOpThatSelectsOrSaturatesHidesANan) {
  const Tensor x = Full(device, {1, 2, 2, 1}, NAN);
  for (const Tensor& y : {Clamp(x, 0, 1), Abs(x), MaxPool2d(x, 2), Sigmoid(x), Gelu(x)}) {
    EXPECT_THAT(y.ToHost(), Each(IsNan()));
  }
}

TEST_P(OpValues, DivisionByANumberIsExactWhereItCanBe) {
  EXPECT_THAT((TensorOf(device, {41, 82}) / 41).ToHost(), ElementsAre(1, 2));
  EXPECT_EQ((TensorOf(device, {1e38F}) / 1e38F).Item(), 1);
  EXPECT_EQ(Mean(Full(device, {41}, 1)).Item(), 1);
}

TEST_P(OpValues, LogSoftmaxTakesLargeAndMaskedScores) {
  const Tensor scores = TensorOf(device, {3000, -INFINITY, 0, -3e38F});
  EXPECT_THAT(LogSoftmax(scores).ToHost(), ElementsAre(0, -INFINITY, -3000, -3e38F));
  EXPECT_THAT(Softmax(scores).ToHost(), ElementsAre(1, 0, 0, 0));
  EXPECT_THAT(Softmax(TensorOf(device, {1, NAN, 2})).ToHost(), Each(IsNan()));
}

TEST_P(OpValues, TheFirstOfEqualsOrANanIsTheLargest) {
  const Tensor x = TensorOf(device, {-0.F, 0, -1, -1, 5, NAN, INFINITY, NAN, -INFINITY, -INFINITY,
                                     -INFINITY, -INFINITY})
                       .Reshape({3, 4});
  EXPECT_THAT(ArgMax(x, 1).ToHost<std::int64_t>(), ElementsAre(0, 1, 0));
  EXPECT_THAT(ArgMin(x, 1).ToHost<std::int64_t>(), ElementsAre(2, 1, 0));
  EXPECT_THAT(Maximum(TensorOf(device, {NAN, 1}), TensorOf(device, {1, NAN})).ToHost(),
              Each(IsNan()));
  EXPECT_THAT(Gather(TensorOf(device, {7, 8}), 0, TensorOf<int>(device, {1, 2, -1})).ToHost(),
              ElementsAre(8, IsNan(), IsNan()));
}

TEST_P(OpValues, CastsRoundAndSaturate) {
  const Tensor x = TensorOf(device, {-1e30F, -1.9F, 0.5F, 255.9F, 1e30F, NAN});
  EXPECT_THAT(Cast(x, DType::kUInt8).ToHost<std::uint8_t>(), ElementsAre(0, 0, 0, 255, 255, 0));
  EXPECT_THAT(Cast(x, DType::kInt64).ToHost<std::int64_t>(),
              ElementsAre(INT64_MIN, -1, 0, 255, INT64_MAX, 0));
  constexpr std::int64_t kOdd = (1 << 30) + 1;  // No float32 holds it.
  const Tensor whole = TensorOf<std::int64_t>(device, {kOdd, -256, 0});
  EXPECT_THAT(Cast(whole, DType::kInt32).ToHost<int>(), ElementsAre(kOdd, -256, 0));
  EXPECT_THAT(Cast(whole, DType::kFloat64).ToHost<double>(), ElementsAre(kOdd, -256, 0));
  EXPECT_THAT(Cast(Cast(whole, DType::kBool), DType::kFloat32).ToHost(), ElementsAre(1, 1, 0));
  const Tensor ties = TensorOf(device, {1 + 0x1p-8F, 1 + 0x3p-8F, 3.4e38F, NAN});
  EXPECT_THAT(Cast(Cast(ties, DType::kBFloat16), DType::kFloat32).ToHost(),
              ElementsAre(1, 1 + 0x1p-6F, INFINITY, IsNan()));
}

// Each finite half, and the floats at and beside the midpoint to the next one.
TEST_P(OpValues, CastsToHalvesAsTheCompilerDoes) {
  std::vector<float> x = {INFINITY, -1e9F};
  for (std::uint16_t bits = 0; bits < 0x7C00; ++bits) {
    const auto low = static_cast<float>(internal::ElementAt(&bits, DType::kFloat16, 0));
    const float middle = low + std::max(0x1p-25F, std::exp2(std::logb(low) - 11));
    x.insert(x.end(), {-low, std::nextafter(middle, 0.F), middle, std::nextafter(middle, 1e9F)});
  }
  const std::vector<float> y =
      Cast(Cast(TensorOf(device, x), DType::kFloat16), DType::kFloat32).ToHost();
  for (std::size_t i = 0; i < x.size(); ++i)
    ASSERT_EQ(y[i], static_cast<float>(static_cast<_Float16>(x[i]))) << x[i];
}

TEST_P(OpValues, AnEmbeddingsGradientKeepsSmallRowsBesideLargeOnes) {
  Parameters parameters(device);
  const Embedding table(parameters, "table", 4, 2);
  const Tensor weights =
      TensorOf(device, {3e30F, 1e24F, 1e-30F, -3e-30F, 3e30F, 1e24F, INFINITY, 1}).Reshape({4, 2});
  Backward(Sum(table(TensorOf<int>(device, {0, 1, 0, 2})) * weights));
  const std::vector<float> gradient = table.weight.gradient().ToHost();
  EXPECT_THAT(std::span(gradient).first(4), ElementsAre(6e30F, 2e24F, 1e-30F, -3e-30F));
  EXPECT_FALSE(std::isfinite(gradient[4]));
  EXPECT_THAT(std::span(gradient).last(2), Each(0));
}

// These sizes are cut into parts, and on a GPU their rows are shared by several blocks.
TEST_P(OpValues, LargeSumsAndLongRowsAreRight) {
  constexpr std::int64_t kRows = 3;
  constexpr std::int64_t kLength = 90'001;
  std::vector<float> values(kRows * kLength);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % kLength % 5);
  values[kLength + 77'777] = 9;
  Parameters parameters(device);
  const Tensor x = parameters.Add("x", {kRows, kLength}, {});
  Assign(x, TensorOf(device, values).Reshape(x.shape()));
  const auto of_first_row = [&](auto f) {
    double sum = 0;
    for (std::int64_t i = 0; i < kLength; ++i) sum += f(values[i]);
    return sum;
  };
  const double exps = of_first_row([](double v) { return std::exp(v); });
  const double mean = of_first_row([](double v) { return v; }) / kLength;
  const double variance = of_first_row([&](double v) { return (v - mean) * (v - mean); }) / kLength;

  EXPECT_THAT(Sum(x, {1}).ToHost(), ElementsAre(180'000, 180'007, 180'000));
  EXPECT_THAT(Sum(Transpose(x), {0}).ToHost(), ElementsAre(180'000, 180'007, 180'000));
  EXPECT_THAT(ArgMax(x, 1).ToHost<std::int64_t>(), ElementsAre(4, 77'777, 4));
  EXPECT_NEAR(LayerNorm(parameters, "layer", kLength)(x).ToHost()[4],
              (4 - mean) / std::sqrt(variance), 1e-4);
  EXPECT_NEAR(BatchNorm(parameters, "batch", kRows)(Transpose(x), true).ToHost()[4 * kRows],
              (4 - mean) / std::sqrt(variance), 1e-4);

  const Tensor labels = TensorOf<int>(device, {4, kIgnoredLabel, 9});
  const Tensor picked = Gather(LogSoftmax(x), 1, TensorOf<int>(device, {4, 0, 9}));
  for (const Tensor& loss :
       {CrossEntropy(x, labels), Sum(picked * TensorOf(device, {-0.5F, 0, -0.5F}))}) {
    EXPECT_NEAR(loss.Item(), std::log(exps) - 4, 1e-4);
    Backward(loss, Gradients::kReplace);
    const std::vector<float> gradient = x.gradient().ToHost();
    EXPECT_NEAR(gradient[4], (std::exp(4) / exps - 1) / 2, 1e-6);
    EXPECT_NEAR(gradient[kLength - 1], 1 / exps / 2, 1e-10);
    EXPECT_EQ(gradient[kLength + 4], 0);
  }
}

// The formulas are those of 0.1, whose checkpoints must go on with the same draws.
TEST(RandomDraws, KeepTheirBitsOnTheCpu) {
  const Device device = FreshDevice(Backend::kCpu);
  const Tensor ones = Full(device, {1003}, 1);
  const RandomPosition position{0xFEDCBA9876543210, (std::uint64_t{1} << 32) + 5};
  Step step(device, [&](StepContext& c) {
    c.Output("uniform", UniformLike(ones));
    c.Output("dropped", Dropout(ones, 0.25F));
    c.Output("normal", NormalLike(ones));
  });
  step.set_random_position(position);
  const Result result = step.Run();
  const auto unit = [&](std::uint64_t op, std::size_t i) {
    return UnitInterval(cpu::RandomBits({&position, op}, i / 4)[i % 4]);
  };
  std::vector<float> uniform, dropped, normal;
  for (std::size_t i = 0; i < 1003; ++i) {
    uniform.push_back(unit(0, i));
    dropped.push_back(unit(1, i) >= 0.25F ? 1 / 0.75F : 0);
    const float angle = std::numbers::pi_v<float> * (2 * unit(2, i | 1));
    normal.push_back(sqrtf(-2 * logf(1 - unit(2, i / 2 * 2))) *
                     (i % 2 == 0 ? cosf(angle) : sinf(angle)));
  }
  EXPECT_EQ(result.Values("uniform"), uniform);
  EXPECT_EQ(result.Values("dropped"), dropped);
  EXPECT_EQ(result.Values("normal"), normal);
}

}  // namespace
}  // namespace stepgraph

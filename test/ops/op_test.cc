#include <array>
#include <cmath>
#include <random>

#include "cache_testing.h"
#include "op_cases.h"
#include "stepgraph/internal/ops/vectorised.h"
#include "stepgraph/ops/autodiff.h"
#include "stepgraph/ops/parameters.h"

namespace stepgraph {
namespace {

using Values = OpCase::Values;

std::vector<float> RandomValues(std::int64_t count, std::mt19937& random) {
  std::vector<float> values(count);
  for (float& value : values) {
    value = (0.1F + 0.9F * UnitInterval(random())) * (random() % 2 == 0 ? 1.F : -1.F);
  }
  return values;
}

// Runs a case in a Step. The loss is a random weighting of the result's elements.
class Harness {
 public:
  // With `padded`, the batch has two more rows of padding.
  Harness(const OpCase& op, Device device, bool padded = false)
      : op_(op),
        parameters_(device),
        apply_(op.make ? op.make(parameters_) : op.op),
        padded_(padded),
        step_(device, [this](StepContext& c) { Body(c); },
              {.buckets = padded ? std::vector{Rows(op) + 2} : std::vector<std::int64_t>(),
               .separate_temporaries = true}) {
    std::mt19937 random(1);
    for (const Shape& shape : op.shapes) {
      inputs_.push_back(parameters_.Add(std::to_string(inputs_.size()), shape, {}));
      values.push_back(RandomValues(shape.elements(), random));
    }
    for (std::int64_t i = 0; i < op.indices_shape.elements(); ++i) {
      indices.push_back(static_cast<std::int64_t>(random() % op.index_limit));
    }
    Run(values, Gradients::kReplace, /*forward_only=*/true);
    weights = RandomValues(result_size_, random);
  }

  // The result, and then each input's gradient.
  Values Run(const Values& x, Gradients gradients = Gradients::kReplace,
             bool forward_only = false) {
    for (std::size_t i = 0; i < x.size(); ++i) {
      step_.stream().Write(inputs_[i].data(), x[i].data(), x[i].size() * sizeof(float));
    }
    gradients_ = gradients;
    forward_only_ = forward_only;
    step_.set_random_position({});
    std::vector<Input> inputs = {Input("weights", HostArray(weights)).Unbatched(),
                                 {"indices", HostArray(indices.data(), op_.indices_shape)}};
    for (std::size_t i = 0; padded_ && i < op_.batched_inputs; ++i) {
      inputs.emplace_back(kNames.at(i), HostArray(x[i].data(), op_.shapes[i]));
    }
    const Result result =
        step_.Run(inputs, {{"gradients", gradients}, {"forward only", forward_only}});
    Values all = {result.Values("y")};
    for (const Tensor& input : inputs_) all.push_back(input.gradient().ToHost());
    return all;
  }

  double Loss(const Values& x) {
    const std::vector<float> y = Run(x, Gradients::kReplace, /*forward_only=*/true).front();
    double loss = 0;
    for (std::size_t i = 0; i < y.size(); ++i) loss += double{y[i]} * weights[i];
    return loss;
  }

  Step& step() { return step_; }

  Values values;
  std::vector<std::int64_t> indices;
  std::vector<float> weights;

 private:
  static constexpr std::array kNames = {"first", "second", "third"};

  static std::int64_t Rows(const OpCase& op) {
    return op.batched_inputs > 0 ? op.shapes[0][0] : op.indices_shape[0];
  }

  void Body(StepContext& c) {
    std::vector<Tensor> x = inputs_;
    // The step's padded copy of an input, whose real rows' gradient goes to the parameter.
    for (std::size_t i = 0; padded_ && i < op_.batched_inputs; ++i) {
      x[i] = WithGradient(c.Input(kNames.at(i)), {x[i]},
                          [shape = x[i].shape()](const Tensor& dy, InputGradients& to) {
                            to.Add(0, DeviceArray(dy.data(), shape));
                          });
    }
    const Tensor y = apply_(x, c.Input("indices"));
    c.Output("y", y);
    c.Output("indices", c.Input("indices"));  // So that an op on nothing still leaves a graph.
    result_size_ = y.padded() ? y.elements() / c.batch_size() * Rows(op_) : y.elements();
    if (forward_only_) return;
    const Tensor upstream = Tensor::Like(y);
    c.stream().Zero(upstream.data(), ArrayView(upstream).bytes());
    c.stream().CopyOnDevice(upstream.data(), c.Input("weights").data, c.Input("weights").bytes());
    Backward(WithGradient(Tensor::Empty(y.device(), {}), {y},
                          [&](const Tensor&, InputGradients& to) { to.Add(0, upstream); }),
             gradients_);
  }

  const OpCase& op_;
  Parameters parameters_;
  OpCase::Op apply_;
  bool padded_;
  std::vector<Tensor> inputs_;
  Step step_;
  Gradients gradients_ = Gradients::kReplace;
  bool forward_only_ = false;
  std::int64_t result_size_ = 0;
};

void ExpectClose(const std::vector<float>& got, const std::vector<float>& expected,
                 float tolerance) {
  ASSERT_EQ(got.size(), expected.size());
  float scale = 1;
  for (const float value : expected) scale = std::max(scale, std::abs(value));
  for (std::size_t i = 0; i < got.size(); ++i) {
    ASSERT_NEAR(got[i], expected[i], tolerance * scale) << "element " << i;
  }
}

std::vector<OpCase> AllCases() {
  std::vector<OpCase> all;
  for (const auto make : OpCases::Families()) std::ranges::move(make(), std::back_inserter(all));
  return all;
}

class OpTest : public ::testing::TestWithParam<std::tuple<OpCase, Backend>> {
 protected:
  ~OpTest() override { ExpectHealthy(); }

  const OpCase& op = std::get<0>(GetParam());
  Harness harness{op, FreshDevice(std::get<1>(GetParam()))};
};

using CudaOpTest = OpTest;

auto CasesOn(const std::vector<Backend>& backends) {
  return ::testing::Combine(::testing::ValuesIn(AllCases()), ::testing::ValuesIn(backends));
}

std::string CaseName(const ::testing::TestParamInfo<OpTest::ParamType>& info) {
  return std::get<0>(info.param).name + "_" + BackendName({std::get<1>(info.param), 0});
}

INSTANTIATE_TEST_SUITE_P(, OpTest, CasesOn(TestedBackends()), CaseName);
INSTANTIATE_TEST_SUITE_P(, CudaOpTest, CasesOn(CudaIfTested()), CaseName);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(CudaOpTest);

TEST_P(OpTest, IsRightAndReplaysExactly) {
  const Values eager = harness.Run(harness.values);
  if (op.expected) {
    std::vector<float> expected(eager.front().size());
    for (std::size_t i = 0; i < expected.size(); ++i) {
      expected[i] = static_cast<float>(
          op.expected(harness.values, harness.indices, static_cast<std::int64_t>(i)));
    }
    ExpectClose(eager.front(), expected, 2e-5F);
  }

  // The graph is captured with other values, so a value frozen into it would change the result.
  Values other = harness.values;
  for (std::vector<float>& values : other) std::ranges::reverse(values);
  Repeat(2, [&] { harness.Run(other); });
  EXPECT_EQ(harness.Run(harness.values), eager);
  EXPECT_EQ(Modes(harness.step().Drain()), "wwcar");

  const Values twice = harness.Run(harness.values, Gradients::kAdd);
  for (std::size_t i = 1; i < eager.size(); ++i) {
    std::vector<float> doubled = eager[i];
    for (float& value : doubled) value *= 2;
    ExpectClose(twice[i], doubled, 2e-5F);
  }
}

Values RunOnCpuWith(const OpCase& op, kernels::CpuCode code) {
  kernels::LimitCpuCode(code);
  Harness harness(op, FreshDevice(Backend::kCpu));
  Values values = harness.Run(harness.values);
  kernels::LimitCpuCode(kernels::CpuCode::kAvx512);
  return values;
}

// On the CPU, also with the code for processors that have narrower vectors.
TEST_P(OpTest, AgreesWithTheReferenceBodies) {
  std::vector<Values> results = {harness.Run(harness.values)};
  if (std::get<1>(GetParam()) == Backend::kCpu) {
    results.push_back(RunOnCpuWith(op, kernels::CpuCode::kAvx2));
    results.push_back(RunOnCpuWith(op, kernels::CpuCode::kPlain));
  }
  const Values reference = RunOnCpuWith(op, kernels::CpuCode::kReference);
  for (const Values& tuned : results) {
    for (std::size_t i = 0; i < tuned.size(); ++i) ExpectClose(tuned[i], reference[i], 2e-5F);
  }
}

// No case is large enough to reach the real limit on a grid.
TEST_P(CudaOpTest, IsRightWithAnyNumberOfBlocks) {
  const Values expected = harness.Run(harness.values);
  for (const unsigned blocks : {1, 3}) {
    if (!LimitBlocks(blocks)) GTEST_SKIP() << "only the simulator can cut a grid down";
    const Values got = Harness(op, harness.step().stream().device()).Run(harness.values);
    for (std::size_t i = 0; i < got.size(); ++i) ExpectClose(got[i], expected[i], 2e-5F);
  }
}

TEST_P(OpTest, IsExactWhenPadded) {
  if (op.batched_inputs == 0 && op.indices_shape.rank() == 0) GTEST_SKIP() << "it has no batch";
  const Values exact = harness.Run(harness.values);
  const Values padded =
      Harness(op, harness.step().stream().device(), /*padded=*/true).Run(harness.values);
  for (std::size_t i = 0; i < exact.size(); ++i) ExpectClose(padded[i], exact[i], 2e-5F);
}

TEST_P(OpTest, HasTheGradientOfFiniteDifferences) {
  constexpr float kStep = 0x1p-9F;
  const Values gradients = harness.Run(harness.values);
  std::mt19937 random(2);
  for (std::size_t input = 0; input < op.shapes.size(); ++input) {
    const std::vector<float>& gradient = gradients[input + 1];
    double scale = 0;
    for (const float value : gradient) scale = std::max<double>(scale, std::abs(value));
    for (int trial = 0; trial < 3 && !gradient.empty(); ++trial) {
      // The last element always, as that is where a loop's bound goes wrong.
      const std::size_t i = trial == 0 ? gradient.size() - 1 : random() % gradient.size();
      Values moved = harness.values;
      moved[input][i] += kStep;
      const double above = harness.Loss(moved);
      moved[input][i] -= 2 * kStep;
      const double slope = (above - harness.Loss(moved)) / (2 * kStep);
      EXPECT_NEAR(gradient[i], slope, 0.01 * scale + 3e-4)
          << "input " << input << ", element " << i;
    }
  }
}

}  // namespace
}  // namespace stepgraph

// A model from ops, which learns whether a point is inside a circle. It runs on the CPU, or on a
// GPU if it is given any argument.

#include <stepgraph/ops.h>
#include <stepgraph/stepgraph.h>

#include <cmath>
#include <iostream>
#include <random>
#include <vector>

namespace sg = stepgraph;

int main([[maybe_unused]] int argc, char** /*argv*/) {
#if __has_include(<stepgraph/cuda/interop.h>)
  const sg::Device device = argc > 1 ? sg::cuda::Open() : sg::cpu::Open();
#else
  const sg::Device device = sg::cpu::Open();
#endif
  sg::Parameters parameters(device);
  const sg::Linear hidden(parameters, "hidden", 2, 16);
  const sg::Linear head(parameters, "head", 16, 2);
  const sg::Optimizer adam(parameters, {.kind = sg::Optimizer::Kind::kAdam});

  const auto body = [&](sg::StepContext& c) {
    const sg::Tensor loss =
        CrossEntropy(head(hidden(c.Input("x"), sg::Fused::kRelu)), c.Input("y"));
    Backward(loss);
    adam.Update(c.Scalar("lr"));
    c.Output("loss", loss);
  };
  sg::Step step(device, body, {.audit = sg::Audit::kRecurring});

  constexpr int kSteps = 200;
  constexpr int kBatch = 64;
  std::mt19937 random(1);
  std::uniform_real_distribution<float> coordinate(-1, 1);
  std::vector<float> x(2 * kBatch);
  std::vector<int> y(kBatch);
  sg::Result result;
  for (int i = 0; i < kSteps; ++i) {
    for (float& value : x) value = coordinate(random);
    for (int row = 0; row < kBatch; ++row) {
      y[row] = std::hypot(x[2 * row], x[2 * row + 1]) < 0.8F ? 1 : 0;
    }
    result = step.Run({{"x", sg::HostArray(x.data(), {kBatch, 2})},
                       {"y", sg::HostArray(y)},
                       {"lr", sg::CosineSchedule(0.05, i, kSteps)}});
  }
  std::cout << sg::Summarize(step.Drain()) << "result: " << result.Value() << '\n';
  return result.Value() < 0.2F ? 0 : 1;
}

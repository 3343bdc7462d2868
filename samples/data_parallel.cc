// Fits a line on several processes: mpirun -n 2 sample-data-parallel. With any argument, each takes
// a GPU.

#include <stepgraph/ops.h>
#include <stepgraph/ranks.h>
#include <stepgraph/stepgraph.h>

#include <iostream>
#include <random>
#include <vector>

namespace sg = stepgraph;

int main([[maybe_unused]] int argc, char** /*argv*/) {
  const sg::Ranks ranks = sg::JoinRanks();
#if __has_include(<stepgraph/cuda/interop.h>)
  const sg::Device device =
      argc > 1 ? sg::cuda::Open(ranks.local_rank() % sg::cuda::DeviceCount()) : sg::cpu::Open();
#else
  const sg::Device device = sg::cpu::Open();
#endif
  sg::Parameters parameters(device);  // The same seed gives every rank the same weights.
  const sg::Linear line(parameters, "line", 1, 1);
  const sg::Optimizer sgd(parameters, {.kind = sg::Optimizer::Kind::kSgd});

  const auto body = [&](sg::StepContext& c) {
    Backward(MeanSquaredError(line(c.Input("x")), c.Input("y")));
    const sg::Tensor gradients = parameters.gradients();
    ranks.AllReduce(c.stream(), gradients.data(), gradients.elements());
    sgd.Update(0.3, {.gradient_scale = 1.0 / ranks.count()});
  };
  sg::Step step(device, body, {.audit = sg::Audit::kRecurring, .ranks = ranks});

  std::mt19937 random(ranks.rank());
  std::vector<float> x(16);
  std::vector<float> y(16);
  for (int i = 0; i < 60; ++i) {
    for (std::size_t row = 0; row < x.size(); ++row) {
      x[row] = std::uniform_real_distribution<float>(-1, 1)(random);
      y[row] = 3 * x[row] + 1;
    }
    step.Run({{"x", sg::HostArray(x.data(), {16, 1})}, {"y", sg::HostArray(y.data(), {16, 1})}});
  }
  const sg::Summary summary = sg::Summarize(step.Drain());
  if (ranks.rank() == 0) std::cout << summary << "slope: " << line.weight.ToHost().front() << '\n';
}

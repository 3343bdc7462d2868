// A Step with kernels of its own: it fits y = w x on noisy inputs, in batches of many sizes that
// share two graphs. The replay check runs first.

#include <stepgraph/cuda/kernel.cuh>
#include <stepgraph/stepgraph.h>

#include <cmath>
#include <iostream>
#include <vector>

namespace sg = stepgraph;

__global__ void Gradients(float* gradients, const float* x, const float* y, const float* w,
                          sg::Random random) {
  const unsigned i = threadIdx.x;
  const float noisy = x[i] + 0.01F * (sg::UnitInterval(sg::cuda::RandomBits(random, i).x) - 0.5F);
  gradients[i] = (*w * noisy - y[i]) * noisy;
}

// Rows beyond `rows` are padding.
__global__ void Update(float* w, const float* gradients, sg::LiveRows rows, sg::LiveScalar rate,
                       float* result) {
  float sum = 0;
  for (std::int64_t i = 0; i < rows.Load(); ++i) sum += gradients[i];
  *w -= rate.Load() * sum / static_cast<float>(rows.Load());
  *result = *w;
}

int main() {
  const sg::Device device = sg::cuda::Open();
  const sg::DeviceBuffer weight(device, sizeof(float));
  auto* w = weight.data<float>();
  device.stream().Zero(w, sizeof(float));

  const auto body = [&](sg::StepContext& c) {
    cudaStream_t stream = sg::cuda::Native(c.stream());
    auto* gradients = c.Scratch<float>(c.batch_size());
    Gradients<<<1, c.batch_size(), 0, stream>>>(gradients, c.Input<float>("x"), c.Input<float>("y"),
                                                w, c.random());
    Update<<<1, 1, 0, stream>>>(w, gradients, c.rows(), c.Scalar("lr"), c.Output<float>("w"));
  };
  sg::Step step(device, body, {.audit = sg::Audit::kRecurring, .buckets = {16, 32}});
  const auto train = [&](int i) {
    std::vector<float> x(1 + i * 7 % 32);
    std::vector<float> y(x.size());
    for (std::size_t row = 0; row < x.size(); ++row) {
      x[row] = std::cos(static_cast<float>(row));
      y[row] = 4 * x[row];
    }
    return step.Run({{"x", sg::HostArray(x)}, {"y", sg::HostArray(y)}, {"lr", 10.0 / (10 + i)}});
  };

  const sg::CheckReport report = step.Check(sg::State().Add("w", w, 1), 20, train);
  std::cout << report.ToString();

  sg::Result result;
  for (int i = 0; i < 100; ++i) result = train(i);
  std::cout << sg::Summarize(step.Drain()) << "result: " << result.Value() << '\n';
  return report.ok() && std::abs(result.Value() - 4) < 0.02F ? 0 : 1;
}

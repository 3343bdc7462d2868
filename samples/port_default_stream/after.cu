// Adam on the default stream, pulling a weight towards each batch's target.

#include <stepgraph/stepgraph.h>

#include <cmath>
#include <iostream>
#include <vector>

namespace sg = stepgraph;

// state holds the weight, the two moments and the loss.
__global__ void Adam(float* state, const float* target, sg::LiveScalar unbias1,
                     sg::LiveScalar unbias2) {
  const float gradient = state[0] - *target;
  state[1] = 0.9F * state[1] + 0.1F * gradient;
  state[2] = 0.999F * state[2] + 0.001F * gradient * gradient;
  state[0] -= 0.1F * (state[1] / unbias1.Load()) / (sqrtf(state[2] / unbias2.Load()) + 1e-8F);
  state[3] = gradient * gradient / 2;
}

int main() {
  float* state = nullptr;
  cudaMalloc(&state, 4 * sizeof(float));
  cudaMemset(state, 0, 4 * sizeof(float));
  const auto body = [&](sg::StepContext& c) {
    cudaStream_t stream = sg::cuda::Native(c.stream());
    Adam<<<1, 1, 0, stream>>>(state, c.Input<float>("target"), c.Scalar("b1"), c.Scalar("b2"));
    c.Output("loss", sg::DeviceArray(state + 3, {}));
  };
  sg::Step step(sg::cuda::Open(), body, {.audit = sg::Audit::kRecurring});

  std::vector<sg::Result> losses(200);
  for (int t = 1; t <= 200; ++t) {
    const std::vector<float> batch = {5 + 0.1F * std::sin(static_cast<float>(t))};
    const auto unbias1 = static_cast<float>(1 - std::pow(0.9, t));
    const auto unbias2 = static_cast<float>(1 - std::pow(0.999, t));
    losses[t - 1] = step.Run({{"target", sg::HostArray(batch)}, {"b1", unbias1}, {"b2", unbias2}});
  }

  const float last = losses.back().Value();
  std::cout << "result: " << std::hexfloat << last << '\n';
  return last < 0.01F ? 0 : 1;
}

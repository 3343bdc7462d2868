// An op of one's own, with its gradient, for both back ends: y = x³.

#include <stepgraph/cuda/kernel.cuh>
#include <stepgraph/cuda/launch.h>
#include <stepgraph/ops.h>
#include <stepgraph/stepgraph.h>

#include <cmath>
#include <iostream>
#include <vector>

namespace sg = stepgraph;

// out = factor * a * x², with zeros in the padding of a batch.
__global__ void ScaleOnCuda(float* out, float factor, const float* a, const float* x,
                            std::int64_t n, sg::LiveCount live) {
  for (std::int64_t i = sg::cuda::ThreadIndex(); i < n; i += sg::cuda::ThreadCount()) {
    out[i] = i < live.Load() ? factor * a[i] * x[i] * x[i] : 0;
  }
}

void ScaleOnCpu(float* out, float factor, const float* a, const float* x, std::int64_t n,
                sg::LiveCount live) {
  for (std::int64_t i = 0; i < n; ++i) out[i] = i < live.Load() ? factor * a[i] * x[i] * x[i] : 0;
}

sg::Tensor Scale(float factor, const sg::Tensor& a, const sg::Tensor& x) {
  sg::Tensor out = sg::Tensor::Like(x);
  const sg::Stream stream = sg::CurrentStream(x.device());
  const std::int64_t n = x.elements();
  if (x.device().backend() == sg::Backend::kCpu) {
    sg::cpu::Launch(stream, "Scale", ScaleOnCpu, out.data(), factor, a.data(), x.data(), n,
                    x.Live());
  } else {
    sg::cuda::Launch(stream, ScaleOnCuda, sg::cuda::Grid::Covering(n), out.data(), factor, a.data(),
                     x.data(), n, x.Live());
  }
  return out;
}

sg::Tensor Cube(const sg::Tensor& x) {
  return sg::WithGradient(Scale(1, x, x), {x}, [x](const sg::Tensor& dy, sg::InputGradients& to) {
    to.Add(0, Scale(3, dy, x));
  });
}

// Fits w in (w x)³ = 8 x³.
float Fit(sg::Device device) {
  sg::Parameters parameters(device);
  const sg::Tensor w = parameters.Add("w", {}, sg::Init::Constant(1));
  const sg::Optimizer sgd(parameters, {.kind = sg::Optimizer::Kind::kSgd});
  const auto body = [&](sg::StepContext& c) {
    Backward(MeanSquaredError(Cube(w * c.Input("x")), 8 * Cube(c.Input("x"))));
    sgd.Update(0.005);
    c.Output("w", w);
  };
  sg::Step step(device, body, {.audit = sg::Audit::kRecurring, .buckets = {4}});
  sg::Result result;
  for (int i = 0; i < 50; ++i) {
    result = step.Run({{"x", sg::HostArray(std::vector{1.F, -1.F, 0.5F})}});
  }
  return result.Value();
}

int main() {
  const float on_cpu = Fit(sg::cpu::Open());
  const float on_cuda = Fit(sg::cuda::Open());
  std::cout << "result: " << on_cpu << ' ' << on_cuda << '\n';
  return std::abs(on_cpu - 2) + std::abs(on_cuda - 2) < 1e-4F ? 0 : 1;
}

// Jacobi iteration to a tolerance. The two buffers take turns, so the key holds the one that is
// read, and each order gets a graph. The residual is read a few sweeps late, so the device never
// waits.

#include <stepgraph/stepgraph.h>

#include <cmath>
#include <deque>
#include <iostream>
#include <utility>
#include <vector>

namespace sg = stepgraph;

constexpr int kPoints = 12;

// Heat along a rod whose ends are held at 0 and 1.
__global__ void Sweep(float* next, const float* now, float* residual) {
  const auto i = static_cast<int>(threadIdx.x);
  next[i] = ((i > 0 ? now[i - 1] : 0) + (i + 1 < kPoints ? now[i + 1] : 1)) / 2;
  atomicAdd(residual, fabsf(next[i] - now[i]));
}

int main() {
  const sg::Stream stream = sg::cuda::Open();
  const sg::DeviceBuffer memory(stream.device(), (2 * kPoints + 1) * sizeof(float));
  stream.Zero(memory.data(), memory.bytes());
  auto* now = memory.data<float>();
  float* next = now + kPoints;
  float* residual = next + kPoints;

  sg::GraphCache cache(stream, {.audit = sg::Audit::kRecurring});
  sg::Readback readback(cache);
  std::deque<sg::Result> residuals;
  while (residuals.size() < 4 || residuals.front().Value() > 1e-5F) {
    if (residuals.size() == 4) residuals.pop_front();
    cache.Run({{"now", now}}, [&](cudaStream_t native) {
      stream.Zero(residual, sizeof(float));
      Sweep<<<1, kPoints, 0, native>>>(next, now, residual);
    });
    std::swap(now, next);  // Outside the body, which a replay does not call.
    residuals.push_back(readback.Fetch(residual));
  }

  const float first = readback.Fetch(now).Value();
  const sg::Ledger::Totals& totals = cache.Drain().totals();
  std::cout << "result: " << first << " after " << totals.steps << " sweeps and " << totals.captures
            << " captures\n";
  return std::abs(first - 1.F / (kPoints + 1)) < 1e-4F && totals.captures == 2 ? 0 : 1;
}

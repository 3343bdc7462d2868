// Truncated backpropagation through time: an LSTM follows an endless wave, a few steps at a time.
// Its state carries over, so that only the first batch begins with no memory.

#include <cmath>
#include <iostream>
#include <vector>

#include "stepgraph/ops.h"
#include "stepgraph/stepgraph.h"

namespace sg = stepgraph;

int main() try {
  constexpr int kLength = 8;
  constexpr int kWidth = 8;
  const sg::Device device = sg::cpu::Open();
  sg::Parameters parameters(device);
  const sg::Lstm lstm(parameters, "lstm", 1, kWidth);
  const sg::Linear head(parameters, "head", kWidth, 1);
  const sg::Lstm::Memory memory{parameters.AddBuffer("hidden", {1, kWidth}),
                                parameters.AddBuffer("cell", {1, kWidth})};
  const sg::Optimizer::Group biases{[](auto& /*name*/, auto& shape) { return shape.rank() < 2; },
                                    0};
  const sg::Optimizer adam(parameters, {.kind = sg::Optimizer::Kind::kAdamW, .weight_decay = 0.01},
                           {biases});

  sg::Step step(device, [&](sg::StepContext& c) {
    const auto [all, last] = lstm(c.Input("x"), memory);
    Assign(memory.hidden, last.hidden);
    Assign(memory.cell, last.cell);
    const sg::Tensor loss = MeanSquaredError(head(all), c.Input("next"));
    Backward(loss);
    adam.Update(0.01);
    c.Output("loss", loss);
  });

  std::vector<float> wave(kLength + 1);
  float loss = 0;
  for (int batch = 0; batch < 500; ++batch) {
    for (int i = 0; i <= kLength; ++i)
      wave[i] = std::sin(0.7F * static_cast<float>(batch * kLength + i));
    const sg::Shape shape = {1, kLength, 1};
    loss = step.Run({{"x", sg::HostArray(wave.data(), shape)},
                     {"next", sg::HostArray(wave.data() + 1, shape)}})
               .Value();
  }
  // One value does not tell whether the wave rises or falls, so a low loss needs the state.
  std::cout << "loss " << loss << '\n';
  return loss < 0.003F ? 0 : 1;
} catch (const sg::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

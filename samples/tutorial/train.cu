#include <iostream>

#include "launch.h"

KERNEL void Descend(float* weight, float target, sg::LiveScalar rate) {
  *weight -= rate.Load() * (*weight - target);
}

int main() try {
  const sg::Device device = OpenDevice();
  const sg::Stream& stream = device.stream();
  const sg::DeviceBuffer memory(device, sizeof(float));
  auto* weight = memory.data<float>();
  stream.Zero(weight, sizeof(float));

  sg::GraphCache cache(stream, {.audit = sg::Audit::kRecurring});
  sg::StagedScalar<float> rate(cache);
  for (int step = 0; step < 2000; ++step) {
    rate.Set(2e-6F * 1000 / static_cast<float>(1000 + step));
    cache.Run(1, [&] {
      for (int i = 0; i < 500; ++i) LAUNCH(stream, Descend, weight, 1.0F, rate.live());
    });
  }
  std::cout << sg::Summarize(cache.Drain());

  float result = 0;
  stream.Read(&result, weight, sizeof(float));
  std::cout << "weight: " << result << '\n';
} catch (const sg::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// Uses what the C++ API gained in 0.2, as a program of that time would. Never edit it to suit a
// later release. Its argument is a file to write.

#include <stepgraph/ops.h>
#include <stepgraph/stepgraph.h>

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <source_location>
#include <string>
#include <vector>

namespace sg = stepgraph;

namespace {

using Floats = std::vector<float>;

void Expect(bool right, std::source_location where = std::source_location::current()) {
  if (right) return;
  std::cerr << "line " << where.line() << " no longer holds\n";
  std::abort();
}

void Add(float* total, float amount) { *total += amount; }

// The sum of 1 to `steps`, each passed by value if `changing`, and otherwise of as many ones.
float Total(sg::GraphCache& cache, int steps, bool changing) {
  const sg::DeviceBuffer total(cache.stream().device(), sizeof(float));
  cache.stream().Zero(total.data(), sizeof(float));
  for (int i = 1; i <= steps; ++i) {
    cache.Run(1, [&](const sg::Stream& on) {
      sg::cpu::Launch(on, "Add", Add, total.data<float>(), static_cast<float>(changing ? i : 1));
    });
  }
  const sg::Result result = sg::Readback(cache).Fetch(total.data<float>());
  return *static_cast<const float*>(result.View().data);
}

void UseTheModes(sg::Device device) {
  sg::GraphCache updated(device, {.mode = sg::Mode::kUpdate});
  Expect(Total(updated, 10, true) == 55);
  const sg::StepRecord last = updated.Drain().Recent().back();
  Expect(last.mode == sg::StepMode::kUpdate && last.us[sg::Phase::kUpdate] > 0);

  sg::GraphCache chosen(device, {.mode = sg::Mode::kAuto});
  Expect(Total(chosen, 60, false) == 60 && !chosen.Drain().keys().front().choice.empty());
  bool logged = false;
  for (const sg::CacheEvent& event : chosen.ledger().events()) {
    logged = logged || event.kind == sg::CacheEvent::Kind::kChoice;
  }
  Expect(logged);
}

void UseTheOptions(sg::Device device) {
  int before = 0;
  int after = 0;
  sg::GraphCache cache(device, {.audit = sg::Audit::kRecurring,
                                .warnings_as_errors = true,
                                .allow_pageable_copies = true,
                                .before_capture = [&] { ++before; },
                                .after_capture = [&] { ++after; },
                                .name = "released",
                                .time_kernels = false,
                                .time_every = 8,
                                .max_graph_bytes = 1 << 30});
  Expect(Total(cache, 200, false) == 200 && before > 2 && before == after);
  const sg::Summary summary = sg::Summarize(cache.Drain());
  Expect(summary.totals.estimated_steps > 0 && summary.keys.front().stats.graph_bytes < 1 << 30);
  Expect(summary.verdict != sg::Verdict::kUnknown && !summary.advice.empty());
  Expect(Name(sg::Verdict::kWarmupBound) == "warmup-bound" &&
         Name(sg::Verdict::kOtherWorkBound) == "other-work-bound");
}

void UseTheOps(sg::Device device) {
  const Floats values = {1, -2, 3, -4};
  const sg::Tensor x = sg::Tensor::FromHost(device, sg::HostArray(values.data(), {2, 2}));
  const sg::Tensor zero = sg::FullLike(x, 0);
  Expect((Maximum(x, zero) - Minimum(x, zero)).ToHost() == Abs(x).ToHost());
  Expect(Where(x > 0, x, 9).ToHost() == Floats{1, 9, 3, 9});
  Expect(Where(x <= zero, zero, Equal(x, x)).ToHost() == Floats{1, 0, 1, 0});
  Expect(((x < 1) + (x >= 3) + (x < zero) + (x >= zero)).ToHost() == Floats{1, 2, 2, 2});
  Expect(Max(x, 0).ToHost() == Floats{3, -2} && Min(x, 1).ToHost() == Floats{-2, -4});
  Expect(Gather(x, 0, ArgMax(x, 0)).ToHost() == Floats{3, -2});
  Expect(Cast(ArgMin(x, 0), sg::DType::kFloat32).ToHost() == Floats{0, 1});
  Expect(sg::Concat({x, x}, 1).shape() == sg::Shape{2, 4} &&
         sg::Stack({x, x, x}, 0).shape() == sg::Shape{3, 2, 2});
  Expect(std::abs(Sum(Exp(LogSoftmax(x))).Item() - 2) < 1e-5F);

  const sg::Tensor image = x.Reshape({1, 2, 2, 1});
  Expect(AvgPool2d(Upsample2d(image, 2), 2).ToHost() == values);
  Expect(MaxPool2d(image, 2, 2, 1).ToHost() == values && AvgPool2d(image, 2, 1, 0).Item() == -0.5F);
  Expect(Mean(CausalAttention(sg::Full(device, {1, 2, 6}, 1), 1)).Item() == 1);
}

void UseAStep(sg::Device device, const std::string& path) {
  sg::Parameters parameters(device);
  const sg::Lstm lstm(parameters, "lstm", 2, 3);
  const sg::Lstm::Memory memory{parameters.AddBuffer("hidden", {1, 3}),
                                parameters.AddBuffer("cell", {1, 3})};
  const sg::Optimizer::Group biases{
      .holds = [](const std::string& /*name*/, const sg::Shape& shape) { return shape.rank() < 2; },
      .weight_decay = 0};
  const sg::Optimizer adam(parameters, {.weight_decay = 0.1}, {biases});
  const auto body = [&](sg::StepContext& c) {
    const sg::Lstm::Output output = lstm(sg::Full(device, {1, 4, 2}, 1), memory);
    Assign(memory.hidden, output.last.hidden);
    Assign(memory.cell, output.last.cell);
    Backward(Mean(Square(output.all)));
    adam.Update(0.01);
    c.Output("all", output.all);
  };
  sg::Step step(device, body, {.time_kernels = true});
  const sg::State state = parameters.state().Add(adam.state());
  const sg::CheckReport report = step.Check(state, 5, [&](int /*pass*/) { step.Run(); });
  Expect(report.ok() && report.not_finite_steps.empty() && !report.updated);
  Expect(step.Run().View("all").shape == sg::Shape{1, 4, 3});

  SaveSafetensors(path, parameters.state(), device);
  Expect(sg::Safetensors(path).unsupported().empty());
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const sg::Device device = sg::cpu::Open();
  UseTheModes(device);
  UseTheOptions(device);
  UseTheOps(device);
  UseAStep(device, argv[1]);
}

// Each op's forward pass, replayed, as a share of what the device can do: of a plain pass over as
// many bytes, or of its best rate on a large matrix product. Each byte counts once.

#include <array>
#include <optional>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "bench.h"
#include "stepgraph/ops.h"
#include "stepgraph/stepgraph.h"

namespace stepgraph::bench {
namespace {

constexpr std::int64_t kWidth = 512;
constexpr std::int64_t kLarge = 2048;

// An array is 32 MiB on a CPU, and 512 MiB on a GPU, whose L2 cache alone may hold 60 MB.
std::int64_t RowsOn(Device device) { return device.backend() == Backend::kCpu ? 16384 : 262144; }

struct Operands {
  explicit Operands(Device device) : rows(RowsOn(device)), parameters(device), trained(device) {
    trained.Add("weights", {rows, kWidth}, Init::Uniform(1));
    std::vector<std::int64_t> values(rows);
    std::mt19937 random(1);
    for (const auto& [tensor, limit] : {std::pair(labels, kWidth), {tokens, rows}}) {
      for (std::int64_t& value : values) value = static_cast<std::int64_t>(random() % limit);
      device.stream().Write(tensor.data<std::int64_t>(), values.data(), ArrayView(tensor).bytes());
    }
  }
  Tensor Add(const char* name, const Shape& shape) {
    return parameters.Add(name, shape, Init::Uniform(1));
  }

  std::int64_t rows;
  Parameters parameters;
  Parameters trained;
  Tensor x = Add("x", {rows, kWidth});
  Tensor y = Add("y", {rows, kWidth});
  Tensor square = Add("square", {kLarge, kLarge});
  Tensor images = x.Reshape({-1, 32, 32, 32});
  Tensor labels = parameters.AddBuffer("labels", {rows}, DType::kInt64, 0);
  Tensor tokens = parameters.AddBuffer("tokens", {rows}, DType::kInt64, 0);
  Linear linear{parameters, "linear", kWidth, kWidth};
  Conv2d conv{parameters, "conv", 32, 64, 3, {.padding = 1}};
  BatchNorm batch_norm{parameters, "batch_norm", kWidth};
  LayerNorm layer_norm{parameters, "layer_norm", kWidth};
  std::optional<Optimizer> adam;
};

struct Case {
  const char* name;
  double each;  // Bytes, or operations, for each element of x.
  void (*op)(Operands&);
  double fixed = 0;  // Those that do not depend on x.
};

constexpr double kBytes = sizeof(float);
const auto kOverBytes = std::to_array<Case>({
    {"affine", 2 * kBytes, [](Operands& o) { Affine(o.x, 2, 1); }},
    {"add", 3 * kBytes, [](Operands& o) { (void)(o.x + o.y); }},
    {"relu", 2 * kBytes, [](Operands& o) { Relu(o.x); }},
    {"gelu", 2 * kBytes, [](Operands& o) { Gelu(o.x); }},
    {"tanh", 2 * kBytes, [](Operands& o) { Tanh(o.x); }},
    {"dropout", 2 * kBytes, [](Operands& o) { Dropout(o.x, 0.1F); }},
    {"sum", kBytes, [](Operands& o) { Sum(o.x); }},
    {"transpose", 2 * kBytes, [](Operands& o) { Transpose(o.x); }},
    {"max_pool", 1.5 * kBytes, [](Operands& o) { MaxPool2d(o.images, 2); }},
    {"batch_norm", 2 * kBytes, [](Operands& o) { o.batch_norm(o.x, true); }},
    {"layer_norm", 2 * kBytes, [](Operands& o) { o.layer_norm(o.x); }},
    {"softmax", 2 * kBytes, [](Operands& o) { Softmax(o.x); }},
    {"embedding", 2 * kBytes, [](Operands& o) { Embedding(o.y)(o.tokens); }},
    {"cross_entropy", kBytes, [](Operands& o) { CrossEntropy(o.x, o.labels); }},
    {"adam", 7 * kBytes, [](Operands& o) { o.adam->Update(1e-3); }},
});
const auto kOverOperations = std::to_array<Case>({
    {"matmul", 0, [](Operands& o) { MatMul(o.square, o.square); }, 2.0 * kLarge* kLarge* kLarge},
    {"linear", 2.0 * kWidth, [](Operands& o) { o.linear(o.x, Fused::kRelu); }},
    {"conv", 2.0 * 64 * 9, [](Operands& o) { o.conv(o.images, Fused::kRelu); }},
    {"attention", 4.0 * 128,
     [](Operands& o) {
       const Tensor x = o.x.Reshape({-1, 128, kWidth});
       CausalAttention(x, x, x, 8);
     }},
});

Step StepOf(const Case& chosen, Operands& operands) {
  return {operands.x.device(), [&](StepContext& /*c*/) {
            const NoGradient no_gradient;
            chosen.op(operands);
          }};
}

// The op and its ceiling take turns, so that their ratio comes from one spell of the machine.
void Measure(benchmark::State& state, Device device, const Case& chosen, const Case& ceiling) {
  Operands operands(device);
  operands.adam.emplace(operands.trained, Optimizer::Options());
  Step op = StepOf(chosen, operands);
  Step limit = StepOf(ceiling, operands);
  // Both are queued behind it, so that neither's time includes the latency of a launch.
  Step gate(device, [&](StepContext& /*c*/) { Spin(device, 500); });
  const auto turn = [&] {
    gate.Run();
    limit.Run();
    op.Run();
    return op.Drain().Recent().back().us[Phase::kExecute] / 1e6;
  };
  for (int i = 0; i < 3; ++i) turn();
  for ([[maybe_unused]] auto iteration : state) state.SetIterationTime(turn());
  const auto rate = [&](Step& step, const Case& of) {
    const double amount = of.fixed + of.each * static_cast<double>(operands.x.elements());
    return amount / step.Drain().keys().front().graph.us[Phase::kExecute].median() / 1e3;
  };
  state.counters[&ceiling == kOverBytes.data() ? "GB/s" : "GFLOP/s"] = rate(op, chosen);
  state.counters["of_ceiling"] = rate(op, chosen) / rate(limit, ceiling);
}

}  // namespace

void AddOpBenchmarks(Device device) {
  for (const auto cases : {std::span<const Case>(kOverBytes), {kOverOperations}}) {
    for (const Case& chosen : cases) {
      const auto run = [=, &chosen](benchmark::State& state) {
        Measure(state, device, chosen, cases.front());
      };
      benchmark::RegisterBenchmark(NameOn(device, std::string("op/") + chosen.name).c_str(), run)
          ->UseManualTime()
          ->Iterations(7)
          ->Unit(benchmark::kMicrosecond);
    }
  }
}

}  // namespace stepgraph::bench

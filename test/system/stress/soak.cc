// Replays a step over 50 shapes, and fails if a sum is wrong or the heap grows: soak STEPS
// It then prints how the cost of steps, nodes and shapes scales, which decides nothing.

#include <malloc.h>
#include <stepgraph/stepgraph.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace sg = stepgraph;

namespace {

constexpr std::int64_t kShapes = 50;

void Count(std::int64_t* total, std::int64_t* copy, const float* x, std::int64_t n) {
  *copy = *total += static_cast<std::int64_t>(x[n - 1]);
}

double HeapMegabytes() {
  const auto heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd) / 1e6;
}

class Loop {
 public:
  Loop(std::int64_t nodes, std::int64_t shapes)
      : nodes_(nodes),
        ones_(static_cast<std::size_t>(shapes), 1),
        step_(sg::cpu::Open(), [this](sg::StepContext& c) { Body(c); },
              {.in_flight = 64, .max_graphs = ones_.size()}) {}

  // Whether all steps so far have counted.
  bool Run(std::int64_t steps) {
    sg::Result last;
    for (const std::int64_t end = done_ + steps; done_ < end; ++done_) {
      last = step_.Run({{"x", sg::HostArray(ones_.data(), {1 + done_ % std::ssize(ones_)})}});
    }
    return last.Value<std::int64_t>() == done_ * nodes_;
  }

  std::uint64_t replays() { return step_.Drain().totals().replays; }

 private:
  void Body(sg::StepContext& c) {
    auto* copy = c.Output<std::int64_t>("total");
    for (std::int64_t i = 0; i < nodes_; ++i) {
      sg::cpu::Launch(c.stream(), "Count", Count, &total_, copy, c.Input<float>("x"),
                      c.batch_size());
    }
  }

  std::int64_t nodes_;
  std::int64_t total_ = 0;
  std::int64_t done_ = 0;
  std::vector<float> ones_;
  sg::Step step_;
};

bool Measure(const char* what, std::int64_t steps, std::int64_t nodes, std::int64_t shapes) {
  const double heap = HeapMegabytes();
  const auto begin = std::chrono::steady_clock::now();
  Loop loop(nodes, shapes);
  const bool right = loop.Run(steps);
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - begin;
  std::printf("%-7s %7ld steps %7ld nodes %4ld shapes: %8.1f ms %7.1f MB\n", what, steps, nodes,
              shapes, time.count(), HeapMegabytes() - heap);
  return right;
}

}  // namespace

int main(int argc, char** argv) {
  const std::int64_t tenth = (argc > 1 ? std::strtol(argv[1], nullptr, 10) : 10'000'000) / 10;
  bool right = true;
  {
    Loop loop(1, kShapes);
    right = loop.Run(10'000);  // Until the ledger's ring is full.
    const double settled = HeapMegabytes();
    for (int part = 0; part < 10; ++part) right = loop.Run(tenth) && right;
    const double growth = HeapMegabytes() - settled;
    std::printf("%lu replays over %ld shapes: the heap grew by %.3f MB\n", loop.replays(), kShapes,
                growth);
    right = right && growth < 0.1;
  }
  for (const std::int64_t times : {1, 10}) {
    right = Measure("steps", 10'000 * times, 10, 1) && right;
    right = Measure("nodes", 20, 10'000 * times, 1) && right;
    right = Measure("shapes", 20 * kShapes * times, 100, kShapes * times) && right;
  }
  return right ? 0 : 1;
}

#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "stepgraph/graph_cache/step_context.h"
#include "stepgraph/ops/parameters.h"

// Define a Workload, register it, and link with the cli library: the program then has all of
// stepgraph's commands and flags.
namespace stepgraph::cli {

namespace internal {
struct SetupState;
}

// What a workload's constructor asks for: its options, its data and its parameters.
class Setup {
 public:
  explicit Setup(internal::SetupState& state) : state_(state) {}
  Setup(const Setup&) = delete;
  Setup& operator=(const Setup&) = delete;

  Device device() const;
  // Its weights are trained. They and its buffers are saved, loaded and checked.
  Parameters& parameters();

  // The value of `--set name=...`, or else `usual`. A name that no call asks for is an error.
  std::int64_t Integer(const std::string& name, std::int64_t usual, std::int64_t least = 1,
                       std::int64_t most = 1 << 24);
  double Real(const std::string& name, double usual, double least, double most);
  std::vector<std::int64_t> Sizes(const std::string& name, const std::vector<std::int64_t>& usual);

  // Each of these makes a tensor of the data an input of the step, with the batch as its first
  // axis. Without --data it is generated from the seed.

  // Float32; uint8 is scaled to 0..1. Returns the shape of one sample: the file's, or `generated`.
  Shape Features(const std::string& name, const Shape& generated);
  // Like Features, but the step gets [height, width, channels], whatever the order in the file.
  Shape Images(const std::string& name, const Shape& generated);
  // One float32 for each sample.
  void Targets(const std::string& name, double least = std::numeric_limits<float>::lowest(),
               double most = std::numeric_limits<float>::max());
  // Two int64 sequences of equal length, at most `context`; the data may be a text file. Shorter
  // ones are padded at the end, the inputs with 0 and the targets with kIgnoredLabel.
  void Tokens(const std::string& inputs, const std::string& targets, std::int64_t vocabulary,
              std::int64_t context);
  // One int64 from 0 to classes - 1 for each sample.
  void Labels(const std::string& name, std::int64_t classes);

 private:
  internal::SetupState& state_;
};

class Workload {
 public:
  // Either may be undefined.
  struct Outcome {
    // A single value. If it depends on parameters, they are trained to lower it.
    Tensor loss;
    // [batch, classes], compared with the Labels for the test accuracy.
    Tensor scores;
  };

  Workload() = default;
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;
  virtual ~Workload() = default;

  // Part of a Step's body, so it runs only when the step is recorded. A workload that trains with
  // kernels of its own finds the learning rate in step.Scalar("lr").
  virtual Outcome Forward(StepContext& step, bool training) = 0;
};

namespace internal {
using Factory = std::unique_ptr<Workload> (*)(Setup&);
void AddWorkload(const char* name, const char* summary, Factory factory) noexcept;
}  // namespace internal

// Define one at namespace scope. T is constructed from a Setup&. The strings must be literals.
template <typename T>
struct Registration {
  Registration(const char* name, const char* summary) noexcept {
    internal::AddWorkload(name, summary, [](Setup& setup) -> std::unique_ptr<Workload> {
      return std::make_unique<T>(setup);
    });
  }
};

// What the library's own `main` calls, for a program that has another. Returns the exit status.
int Main(int argc, const char* const* argv);

}  // namespace stepgraph::cli

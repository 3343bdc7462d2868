#pragma once

/// @file
/// Your own model under the `stepgraph` commands.
///
/// Define a Workload, register it, and link with the cli library: the program then has all of
/// stepgraph's commands and flags.

#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "stepgraph/graph_cache/step_context.h"
#include "stepgraph/ops/parameters.h"

namespace stepgraph::cli {

namespace internal {
struct SetupState;
}

/// What a workload's constructor asks for: its options, its data and its parameters.
///
/// Features, Images, Targets, Tokens and Labels each make a tensor of the data an input of the
/// step, with the batch as its first axis. Without `--data` it is generated from the seed.
///
/// @code
/// const sg::Shape sample = setup.Features("x", {32});
/// const sg::Linear first(setup.parameters(), "in", sample.elements(), setup.Integer("width", 64));
/// setup.Labels("y", 10);
/// @endcode
///
/// @throws Error kInvalidArgument if an option is out of its range, or the data does not fit. The
/// commands print that, and exit with status 2.
class Setup {
 public:
  /// @private
  explicit Setup(internal::SetupState& state) : state_(state) {}
  Setup(const Setup&) = delete;
  Setup& operator=(const Setup&) = delete;

  /// The device that `--device` chose.
  Device device() const;
  /// Its weights are trained. They and its buffers are saved, loaded and checked.
  Parameters& parameters();

  /// The value of `--set name=...`, or else `usual`. Setting a name that no call asks for is an
  /// error.
  std::int64_t Integer(const std::string& name, std::int64_t usual, std::int64_t least = 1,
                       std::int64_t most = 1 << 24);
  /// Likewise for a real number.
  double Real(const std::string& name, double usual, double least, double most);
  /// Likewise for a list of sizes, as in `--set hidden=256,128`.
  std::vector<std::int64_t> Sizes(const std::string& name, const std::vector<std::int64_t>& usual);

  /// Float32; uint8 is scaled to 0..1. Returns the shape of one sample: the file's, or `generated`.
  Shape Features(const std::string& name, const Shape& generated);
  /// Like Features, but the step gets [height, width, channels], whatever the order in the file.
  Shape Images(const std::string& name, const Shape& generated);
  /// One float32 for each sample.
  void Targets(const std::string& name, double least = std::numeric_limits<float>::lowest(),
               double most = std::numeric_limits<float>::max());
  /// Two int64 sequences of equal length, at most `context`; the data may be a text file. Shorter
  /// ones are padded at the end, the inputs with 0 and the targets with kIgnoredLabel.
  void Tokens(const std::string& inputs, const std::string& targets, std::int64_t vocabulary,
              std::int64_t context);
  /// One int64 from 0 to classes - 1 for each sample.
  void Labels(const std::string& name, std::int64_t classes);

 private:
  internal::SetupState& state_;
};

/// A model that the commands can train, check and measure. Its constructor takes a Setup.
///
/// @code
/// struct Line : sg::cli::Workload {
///   explicit Line(sg::cli::Setup& setup)
///       : line(setup.parameters(), "line", setup.Features("x", {8}).elements(), 1) {
///     setup.Targets("y");
///   }
///   Outcome Forward(sg::StepContext& c, bool) override {
///     const sg::Tensor guess = line(sg::Tensor(c.Input("x")).Flatten());
///     return {sg::MeanSquaredError(guess.Reshape({-1}), c.Input("y"))};
///   }
///   sg::Linear line;
/// };
/// @endcode
///
/// It throws nothing itself. The commands print what yours throws, and fail.
class Workload {
 public:
  /// What a forward pass gives. Either tensor may be undefined.
  struct Outcome {
    /// A single value. If it depends on parameters, they are trained to lower it.
    Tensor loss;
    /// [batch, classes], compared with the Labels for the test accuracy.
    Tensor scores;
  };

  /// For derived classes.
  Workload() = default;
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;
  /// Workloads are destroyed through this class.
  virtual ~Workload() = default;

  /// Part of a Step's body, so it runs only when the step is recorded. A workload that trains with
  /// kernels of its own finds the learning rate in step.Scalar("lr").
  virtual Outcome Forward(StepContext& step, bool training) = 0;
};

namespace internal {
using Factory = std::unique_ptr<Workload> (*)(Setup&);
void AddWorkload(const char* name, const char* summary, Factory factory) noexcept;
}  // namespace internal

/// Adds a Workload to the commands. Define one at namespace scope. T is constructed from a
/// `Setup&`.
///
/// @code
/// const sg::cli::Registration<MyModel> kMyModel("mine", "Two linear layers: width=64");
/// @endcode
///
/// It throws nothing.
template <typename T>
struct Registration {
  /// `name` is the word on the command line, and `summary` its line in the help. Both must be
  /// literals.
  Registration(const char* name, const char* summary) noexcept {
    internal::AddWorkload(name, summary, [](Setup& setup) -> std::unique_ptr<Workload> {
      return std::make_unique<T>(setup);
    });
  }
};

/// What the library's own `main` calls, for a program that has another. Returns the exit status.
int Main(int argc, const char* const* argv);

}  // namespace stepgraph::cli

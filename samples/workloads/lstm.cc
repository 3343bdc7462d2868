// A recurrent net that predicts the next token. Its step is a long chain of small kernels, which is
// where a graph gains most.

#include <string>
#include <vector>

#include "stepgraph/cli/workload.h"
#include "stepgraph/ops.h"

namespace {

namespace sg = stepgraph;

class Recurrent final : public sg::cli::Workload {
 public:
  explicit Recurrent(sg::cli::Setup& setup)
      : width_(setup.Integer("width", 128)),
        vocabulary_(setup.Integer("vocab", 256)),
        tokens_(setup.parameters(), "tokens", vocabulary_, width_),
        head_(setup.parameters(), "head", width_, vocabulary_) {
    setup.Tokens("x", "y", vocabulary_, setup.Integer("context", 64));
    const std::int64_t layers = setup.Integer("layers", 2, 0, 10'000);
    for (std::int64_t i = 0; i < layers; ++i) {
      layers_.emplace_back(setup.parameters(), "layers." + std::to_string(i), width_, width_);
    }
  }

  Outcome Forward(sg::StepContext& step, bool /*training*/) override {
    sg::Tensor x = tokens_(step.Input("x"));
    for (const sg::Lstm& layer : layers_) x = layer(x).all;
    return {sg::CrossEntropy(head_(x), step.Input("y"))};
  }

 private:
  std::int64_t width_, vocabulary_;
  sg::Embedding tokens_;
  sg::Linear head_;
  std::vector<sg::Lstm> layers_;
};

const sg::cli::Registration<Recurrent> kLstm(
    "lstm", "A recurrent net over tokens: layers=2 width=128 vocab=256 context=64");

}  // namespace

// A small transformer that predicts the next token. Its batches vary in length as well as in size.

#include <string>
#include <vector>

#include "stepgraph/cli/workload.h"
#include "stepgraph/ops.h"

namespace {

namespace sg = stepgraph;

struct Block {
  Block(sg::Parameters& parameters, const std::string& name, std::int64_t width)
      : norm1(parameters, name + ".norm1", width),
        norm2(parameters, name + ".norm2", width),
        qkv(parameters, name + ".qkv", width, 3 * width, sg::Bias::kNone),
        proj(parameters, name + ".proj", width, width),
        up(parameters, name + ".up", width, 4 * width),
        down(parameters, name + ".down", 4 * width, width) {}

  sg::Tensor operator()(sg::Tensor x, std::int64_t heads) const {
    x = x + proj(CausalAttention(qkv(norm1(x)), heads));
    return x + down(Gelu(up(norm2(x))));
  }

  sg::LayerNorm norm1, norm2;
  sg::Linear qkv, proj, up, down;
};

class Gpt final : public sg::cli::Workload {
 public:
  explicit Gpt(sg::cli::Setup& setup)
      : width_(setup.Integer("width", 128)),
        heads_(setup.Integer("heads", 4)),
        vocabulary_(setup.Integer("vocab", 256)),
        context_(setup.Integer("context", 128)),
        tokens_(setup.parameters(), "tokens", vocabulary_, width_),
        positions_(setup.parameters(), "positions", context_, width_),
        norm_(setup.parameters(), "norm", width_),
        head_(setup.parameters(), "head", width_, vocabulary_, sg::Bias::kNone) {
    setup.Tokens("x", "y", vocabulary_, context_);
    const std::int64_t layers = setup.Integer("layers", 4, 0, 10'000);
    for (std::int64_t i = 0; i < layers; ++i) {
      blocks_.emplace_back(setup.parameters(), "blocks." + std::to_string(i), width_);
    }
  }

  Outcome Forward(sg::StepContext& step, bool /*training*/) override {
    const sg::Tensor tokens = step.Input("x");
    sg::Tensor x = tokens_(tokens) + Slice(positions_.weight, 0, 0, tokens.shape()[1]);
    for (const Block& block : blocks_) x = block(x, heads_);
    return {sg::CrossEntropy(head_(norm_(x)), step.Input("y"))};
  }

 private:
  std::int64_t width_, heads_, vocabulary_, context_;
  sg::Embedding tokens_;
  sg::Embedding positions_;
  sg::LayerNorm norm_;
  sg::Linear head_;
  std::vector<Block> blocks_;
};

const sg::cli::Registration<Gpt> kGpt(
    "gpt", "A transformer: layers=4 width=128 heads=4 vocab=256 context=128");

}  // namespace

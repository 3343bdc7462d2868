// A regression through very many narrow layers, whose step is all launches and little work.

#include <cmath>
#include <string>
#include <vector>

#include "stepgraph/cli/workload.h"
#include "stepgraph/engine/error.h"
#include "stepgraph/ops.h"

namespace {

namespace sg = stepgraph;

class Deep final : public sg::cli::Workload {
 public:
  explicit Deep(sg::cli::Setup& setup) {
    const std::int64_t hidden = setup.Integer("layers", 1000, 0, 1'000'000);
    const std::int64_t width = setup.Integer("width", 100);
    std::int64_t inputs = setup.Features("x", {10}).elements();
    setup.Targets("y");
    // Weights and their gradients alone, which would take minutes to draw before they ran out.
    if (8 * std::pow(width, 2) * static_cast<double>(hidden) >
        static_cast<double>(setup.device().info().memory_bytes)) {
      throw sg::Error(sg::ErrorCode::kOutOfMemory,
                      "out of memory: so many layers of this width do not fit in the " +
                          std::to_string(setup.device().info().memory_bytes) + " bytes of " +
                          setup.device().info().name);
    }
    for (std::int64_t i = 0; i < hidden + 2; ++i) {
      const std::int64_t outputs = i <= hidden ? width : 1;
      layers_.emplace_back(setup.parameters(), "layers." + std::to_string(i), inputs, outputs);
      inputs = outputs;
    }
  }

  Outcome Forward(sg::StepContext& step, bool /*training*/) override {
    sg::Tensor x = sg::Tensor(step.Input("x")).Flatten();
    for (std::size_t i = 0; i + 1 < layers_.size(); ++i) x = layers_[i](x, sg::Fused::kRelu);
    return {sg::MeanSquaredError(layers_.back()(x).Reshape({-1}), step.Input("y"))};
  }

 private:
  std::vector<sg::Linear> layers_;
};

const sg::cli::Registration<Deep> kDeep("deep", "A very deep regression: layers=1000 width=100");

}  // namespace

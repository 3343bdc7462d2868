#include "stepgraph/ops/random.h"

#include "building_blocks.h"
#include "kernels/random.h"
#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/ops/autodiff.h"
#include "tensors/tensor_access.h"

namespace stepgraph {
namespace {

Random NextRandom(const char* op) {
  internal::Context* context = internal::Context::Current();
  Require(context != nullptr, "%s draws from a Step's random numbers, so it works only inside one",
          op);
  return context->NextRandom();
}

template <typename Kernel>
Tensor Drop(const Tensor& x, float probability, Random random) {
  Tensor y = Tensor::Like(x);
  kLaunch<Kernel>(x.device(), Width::OfMap(x.elements()), y.data(), x.data(), x.elements(),
                  probability, random.position, random.op);
  return y;
}

Tensor DrawLike(const char* op, const Tensor& like, Init init) {
  const Random random = NextRandom(op);
  Tensor y = Tensor::Like(like);
  Draw(y, init, random);
  return y;
}

}  // namespace

void Draw(const Tensor& tensor, Init init, Random random) {
  kLaunch<kernels::Draw>(tensor.device(), Width::OfMap(tensor.elements()), tensor.data(),
                         tensor.elements(), init.offset, init.scale, init.normal, random.position,
                         random.op);
}

Tensor Dropout(const Tensor& x, float probability) {
  RequireFloats("Dropout", {&x});
  Require(probability >= 0 && probability <= 1,
          "Dropout: the probability is %g, and must be from 0 to 1", probability);
  if (probability == 0) return x;
  const Random random = NextRandom("Dropout");
  return WithGradient(Drop<kernels::Dropout>(x, probability, random), {x},
                      [=](const Tensor& dy, InputGradients& inputs) {
                        inputs.Add(0, Drop<kernels::DropoutBackward>(dy, probability, random));
                      });
}

Tensor UniformLike(const Tensor& like) { return DrawLike("UniformLike", like, {.scale = 1}); }
Tensor NormalLike(const Tensor& like) { return DrawLike("NormalLike", like, Init::Normal(1)); }

}  // namespace stepgraph

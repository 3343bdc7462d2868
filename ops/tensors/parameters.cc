#include "stepgraph/ops/parameters.h"

#include <utility>

#include "kernels/optimizer.h"
#include "nn/building_blocks.h"
#include "parameter_store.h"
#include "stepgraph/internal/backend.h"
#include "stepgraph/internal/context.h"
#include "stepgraph/internal/require.h"
#include "tensor_access.h"

namespace stepgraph {
namespace internal {
namespace {

// Initial values are drawn at a step that training never reaches.
constexpr std::uint64_t kInitialStep = ~std::uint64_t{0};
constexpr std::size_t kMaxEntries = 1 << 24;  // Each needs its own Random::op.

}  // namespace

ParameterStore::ParameterStore(Device device, std::uint64_t seed)
    : device(device),
      weights_(std::make_shared<StableMemory>(device)),
      gradients_(std::make_shared<StableMemory>(device)),
      position_(device, sizeof(RandomPosition)) {
  const RandomPosition position{seed, kInitialStep};
  device.stream().Write(position_.data(), &position, sizeof position);
}

Tensor ParameterStore::Add(const std::string& name, const Shape& shape, Init init) {
  RequireNew(name);
  Require(!sealed, "parameter \"%s\" was added after an optimizer was made for the others", name);
  const auto padded = static_cast<std::int64_t>(
      RoundUp(static_cast<std::size_t>(shape.elements()), kernels::kWeightAlignment));
  const std::int64_t offset = elements_;
  Clear(Slice(gradients_, offset, {padded}));
  Clear(Slice(weights_, offset, {padded}));
  const Tensor weight = Slice(weights_, offset, shape);
  Draw(weight, init, {position_.data<RandomPosition>(), entries_.size()});
  elements_ += padded;

  std::shared_ptr<GradientNode> node = GradientNode::Create(weight);
  node->store = gradient_store;
  node->index = gradient_store->Add(Slice(gradients_, offset, shape));
  return Register({name, TensorAccess::WithNode(weight, std::move(node)), offset});
}

Tensor ParameterStore::AddBuffer(const std::string& name, const Shape& shape, DType dtype,
                                 float value) {
  RequireNew(name);
  Require(value == 0 || dtype == DType::kFloat32,
          "buffer \"%s\" is not float32, so it must start at 0", name);
  const Tensor buffer = Tensor::Empty(device, shape, dtype);
  if (value == 0) {
    Clear(buffer);
  } else {
    Draw(buffer, Init::Constant(value), {position_.data<RandomPosition>(), 0});
  }
  return Register({name, buffer});
}

Tensor ParameterStore::Find(const std::string& name) const {
  const auto found = index_.find(name);
  Require(found != index_.end(), "there is no parameter \"%s\"", name);
  return entries_[found->second].tensor;
}

State ParameterStore::Split(const Tensor& block, const std::string& prefix) const {
  State state;
  for (const auto& [name, tensor, offset] : entries_) {
    if (offset >= 0) state.Add(prefix + name, DeviceArray(block.data() + offset, tensor.shape()));
  }
  return state;
}

void ParameterStore::RequireNew(const std::string& name) const {
  Require(Context::Current() == nullptr,
          "parameter \"%s\" was added inside a step; add it beforehand", name);
  Require(!index_.contains(name), "two parameters are named \"%s\"", name);
  Require(entries_.size() < kMaxEntries, "there may be at most %d parameter tensors", kMaxEntries);
}

Tensor ParameterStore::Register(Entry entry) {
  index_[entry.name] = entries_.size();
  return entries_.emplace_back(std::move(entry)).tensor;
}

Tensor ParameterStore::Slice(const std::shared_ptr<StableMemory>& block, std::int64_t offset,
                             const Shape& shape) const {
  std::byte* base =
      block->Ensure(static_cast<std::size_t>(offset + shape.elements()) * sizeof(float));
  return TensorAccess::Over({device, reinterpret_cast<float*>(base) + offset, block}, shape,
                            DType::kFloat32);
}

}  // namespace internal

Parameters::Parameters(Device device, std::uint64_t seed)
    : store_(std::make_shared<internal::ParameterStore>(device, seed)) {}

Tensor Parameters::Add(const std::string& name, const Shape& shape, Init init) {
  return store_->Add(name, shape, init);
}

Tensor Parameters::AddBuffer(const std::string& name, const Shape& shape, DType dtype,
                             float value) {
  return store_->AddBuffer(name, shape, dtype, value);
}

Tensor Parameters::operator[](const std::string& name) const { return store_->Find(name); }
Device Parameters::device() const { return store_->device; }

std::int64_t Parameters::count() const {
  std::int64_t count = 0;
  for (const auto& entry : store_->entries()) {
    count += entry.offset >= 0 ? entry.tensor.elements() : 0;
  }
  return count;
}

void Parameters::ZeroGradients() const {
  Clear(store_->gradients());
  store_->gradient_store->Consume();
}

State Parameters::state() const {
  State state;
  for (const auto& entry : store_->entries()) state.Add(entry.name, entry.tensor);
  return state;
}

Tensor Parameters::gradients() const { return store_->gradients(); }

State Parameters::gradient_state() const { return store_->Split(store_->gradients(), "gradient."); }

}  // namespace stepgraph

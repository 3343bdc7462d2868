#include "stepgraph/ops/autodiff.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <queue>
#include <utility>

#include "gradient_store.h"
#include "kernels/elementwise.h"
#include "stepgraph/engine/memory.h"
#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/internal/require.h"
#include "tensor_access.h"

namespace stepgraph {
namespace {

using internal::GradientNode;
using NodePointer = std::shared_ptr<GradientNode>;

thread_local bool differentiating = true;
// Nodes and assignments are numbered in the order in which they are made.
std::atomic<std::uint64_t> last_sequence = 0;
// That of the node whose backward function is running, if one is.
thread_local std::uint64_t running_sequence = UINT64_MAX;

// A node owns the nodes before it, so plain destruction would recurse as deep as the model.
void DeleteWithoutRecursion(GradientNode* node) {
  thread_local std::vector<GradientNode*>* queue = nullptr;
  if (queue != nullptr) {
    queue->push_back(node);
    return;
  }
  std::vector<GradientNode*> pending;
  queue = &pending;
  delete node;
  while (!pending.empty()) {
    node = pending.back();
    pending.pop_back();
    delete node;
  }
  queue = nullptr;
}

// A 1 on the device. It lives as long as the process, since graphs point to it.
float* One(Device device) {
  static auto* const ones = new std::map<internal::DeviceImpl*, DeviceBuffer>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  DeviceBuffer& one = (*ones)[&device.impl()];
  if (one.data() == nullptr) {
    const float value = 1;
    DeviceBuffer buffer(device, sizeof value);
    device.NewStream().Write(buffer.data(), &value, sizeof value);
    one = std::move(buffer);
  }
  return one.data<float>();
}

void Sum(const Tensor& sum, const Tensor& a, const Tensor& b) {
  kLaunch<kernels::ScaleAndAdd>(sum.device(), Width::OfMap(sum.elements()), sum.data(), a.data(),
                                nullptr, DataOrNull(b), sum.elements());
}

}  // namespace

class internal::BackwardPass {
 public:
  BackwardPass(Device device, Gradients mode) : device_(device), mode_(mode) {}
  BackwardPass(const BackwardPass&) = delete;
  BackwardPass& operator=(const BackwardPass&) = delete;
  ~BackwardPass() {
    running_sequence = outer_sequence_;
    for (; !ready_.empty(); ready_.pop()) ready_.top()->gradient = {};
  }

  void Run(const NodePointer& loss) {
    const NoGradient no_gradient;
    Add(loss, TensorAccess::Over({device_, One(device_)}, loss->shape, DType::kFloat32));
    // Later ops first: by then everything that used a node's value has added its share.
    while (!ready_.empty()) {
      const NodePointer node = ready_.top();
      ready_.pop();
      const Tensor gradient = std::exchange(node->gradient, {});
      Require(node->backward != nullptr,
              "Backward has already been through this part of the computation. Sum the losses, and "
              "call it once");
      InputGradients inputs(*this, *node);
      running_sequence = node->sequence;
      handed_out_.clear();
      std::exchange(node->backward, nullptr)(gradient, inputs);
      node->inputs.clear();
    }
    for (const auto& store : stores_) store->End();
  }

  void Add(const NodePointer& node, const Tensor& gradient) {
    if (gradient.shape() != node->shape) {
      Reject("a gradient has shape %s, and its value %s", gradient.shape().ToString(),
             node->shape.ToString());
    }
    if (node->store) {
      const auto [target, add] = Into(node);
      Sum(target, gradient, add ? target : Tensor());
    } else if (!node->gradient.defined()) {
      node->gradient = TensorAccess::View(gradient, node->shape, node->bucket);
      ready_.push(node);
    } else {
      const Tensor sum =
          TensorAccess::IsSoleOwner(node->gradient) ? node->gradient : NewGradient(*node);
      Sum(sum, gradient, node->gradient);
      node->gradient = sum;
    }
  }

  InputGradients::Target Into(const NodePointer& node) {
    if (node->store) {
      if (std::ranges::count(stores_, node->store) == 0) {
        stores_.emplace_back(node->store)->Begin(mode_);
      }
      return node->store->Write(node->index);
    }
    // An op that has one tensor as two inputs may hold both targets before it writes to either.
    if (std::ranges::count(handed_out_, node.get()) > 0) return {node->gradient, true};
    handed_out_.push_back(node.get());
    const bool add = node->gradient.defined();
    if (!add) {
      node->gradient = NewGradient(*node);
      ready_.push(node);
    } else if (!TensorAccess::IsSoleOwner(node->gradient)) {
      const Tensor copy = NewGradient(*node);
      Sum(copy, node->gradient, {});
      node->gradient = copy;
    }
    return {node->gradient, add};
  }

 private:
  struct Earlier {
    bool operator()(const NodePointer& a, const NodePointer& b) const {
      return a->sequence < b->sequence;
    }
  };

  Tensor NewGradient(const GradientNode& node) const {
    return TensorAccess::View(Tensor::Empty(device_, node.shape), node.shape, node.bucket);
  }

  Device device_;
  Gradients mode_;
  std::uint64_t outer_sequence_ = running_sequence;
  std::priority_queue<NodePointer, std::vector<NodePointer>, Earlier> ready_;
  std::vector<std::shared_ptr<GradientStore>> stores_;
  std::vector<const GradientNode*> handed_out_;  // By Into, to the running backward function.
};

NodePointer GradientNode::Create(const Tensor& value) {
  return {new GradientNode{++last_sequence, value.shape(), TensorAccess::Bucket(value)},
          DeleteWithoutRecursion};
}

bool internal::IsUnitGradient(const Tensor& gradient) {
  return gradient.data() == One(gradient.device());
}

bool internal::WantsGradient(std::initializer_list<const Tensor*> inputs) {
  return differentiating && std::ranges::any_of(inputs, &Tensor::requires_gradient);
}

void internal::RequireNotAssignedSinceForward(const Storage& storage) {
  Require(
      storage.assigned < running_sequence,
      "Backward needs a tensor as an op saw it, and Assign has overwritten it since. Call Assign "
      "after Backward, or give the op a copy, such as x * 1");
}

void Assign(const Tensor& target, const Tensor& value) {
  Require(target.device() == value.device(), "Assign: its tensors are on different devices");
  internal::Storage& storage = TensorAccess::Storage(target);
  Require(storage.call == 0,
          "Assign: the target would not outlast this call. Make it outside the step, as with "
          "Parameters::AddBuffer");
  if (value.padded()) RefuseToMixPadding("Assign");
  if (target.shape() != value.shape() || target.dtype() != value.dtype()) {
    Reject("Assign: the target is %s%s, and the value %s%s", Name(target.dtype()),
           target.shape().ToString(), Name(value.dtype()), value.shape().ToString());
  }
  const ArrayView from = value;
  if (from.data == storage.data) return;
  RunOp(storage.device,
        [&](const Stream& stream) { stream.CopyOnDevice(storage.data, from.data, from.bytes()); });
  storage.assigned = ++last_sequence;
}

void Backward(const Tensor& loss, Gradients gradients) {
  RequireFloats("Backward", {&loss});
  if (loss.elements() != 1) {
    Reject("Backward needs a single value, not shape %s", loss.shape().ToString());
  }
  Require(loss.requires_gradient(), "Backward: the loss depends on no parameter");
  internal::BackwardPass(loss.device(), gradients).Run(TensorAccess::Node(loss));
}

NoGradient::NoGradient() : previous_(std::exchange(differentiating, false)) {}
NoGradient::~NoGradient() { differentiating = previous_; }

bool InputGradients::Wanted(std::size_t input) const {
  if (input >= node_.inputs.size()) {
    Reject("the op has %d inputs, and no input %d", node_.inputs.size(), input);
  }
  return node_.inputs[input] != nullptr;
}

void InputGradients::Add(std::size_t input, const Tensor& gradient) {
  if (Wanted(input)) pass_.Add(node_.inputs[input], gradient);
}

InputGradients::Target InputGradients::Into(std::size_t input) {
  return Wanted(input) ? pass_.Into(node_.inputs[input]) : Target();
}

Tensor WithGradient(const Tensor& output, std::initializer_list<Tensor> inputs,
                    std::function<void(const Tensor&, InputGradients&)> backward) {
  return internal::WithGradientOfAll(output, inputs, std::move(backward));
}

Tensor internal::WithGradientOfAll(const Tensor& output, std::span<const Tensor> inputs,
                                   std::function<void(const Tensor&, InputGradients&)> backward) {
  if (!differentiating || std::ranges::none_of(inputs, &Tensor::requires_gradient)) {
    return output.Detach();
  }
  NodePointer node = GradientNode::Create(output);
  node->inputs.reserve(inputs.size());
  for (const Tensor& input : inputs) node->inputs.push_back(TensorAccess::Node(input));
  node->backward = std::move(backward);
  return TensorAccess::WithNode(output, std::move(node));
}

Tensor Tensor::gradient() const {
  Require(node_ && node_->store, "only a parameter keeps its gradient");
  return node_->store->gradient(node_->index);
}

}  // namespace stepgraph

#include "gradient_store.h"

#include <utility>

#include "stepgraph/internal/context.h"
#include "stepgraph/internal/require.h"
#include "tensor_access.h"

namespace stepgraph::internal {
namespace {

// Identifies the current call of a step's body, and is null outside one.
std::shared_ptr<const bool> ThisCall() {
  const Context* context = Context::Current();
  return context != nullptr ? context->completed : nullptr;
}

}  // namespace

std::size_t GradientStore::Add(Tensor gradient) {
  entries_.push_back({std::move(gradient)});
  return entries_.size() - 1;
}

void GradientStore::Begin(Gradients mode) {
  accumulates_ = accumulates_ || mode == Gradients::kAdd;
  const bool add = (mode == Gradients::kAuto ? ResolveAuto() : mode) == Gradients::kAdd;
  for (Entry& entry : entries_) entry.holds_value = add;
  unconsumed_ = true;
  last_call_ = ThisCall();
}

// Replays run no host code, so across calls nothing here can know what the gradients hold.
Gradients GradientStore::ResolveAuto() const {
  if (unconsumed_ && last_call_ == ThisCall()) return Gradients::kAdd;
  const bool left_by_earlier_call = unconsumed_ && (last_call_ == nullptr || *last_call_);
  Require(!accumulates_ && !left_by_earlier_call,
          "Backward: the gradients of an earlier step may not have been used yet. Pass "
          "Gradients::kAdd to accumulate them, or Gradients::kReplace to start afresh");
  return Gradients::kReplace;
}

InputGradients::Target GradientStore::Write(std::size_t index) {
  return {entries_[index].gradient, std::exchange(entries_[index].holds_value, true)};
}

void GradientStore::End() {
  for (const Entry& entry : entries_) {
    if (!entry.holds_value) Clear(entry.gradient);
  }
}

}  // namespace stepgraph::internal

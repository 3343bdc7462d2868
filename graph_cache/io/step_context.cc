#include "stepgraph/graph_cache/step_context.h"

#include <algorithm>
#include <limits>

#include "body_call.h"
#include "stepgraph/internal/require.h"

namespace stepgraph {
namespace internal {

BodyCall::BodyCall(const Stream& stream, const InputStager& stager, BodyResources& resources)
    : stager(stager),
      context(stream, *resources.arena, &stager.header()->position,
              LiveRows(&stager.header()->rows)),
      resources_(resources) {}

void* BodyCall::Scratch(std::size_t bytes) {
  return scratch_.emplace_back(context.arena.Allocate(bytes))->data();
}

void* BodyCall::Declare(std::string_view name, const ArrayView& like) {
  Require(std::ranges::count(outputs_.entries, name, &Outputs::Entry::name) == 0,
          "two outputs are named \"%s\"", name);
  Require(!like.padded || (like.shape.rank() > 0 && like.shape[0] == stager.padded_rows()),
          "output \"%s\" has shape %s, and its first axis should be the batch of %d", name,
          like.shape.ToString(), stager.padded_rows());
  const std::size_t offset = RoundUp(outputs_.bytes, kAlignment);
  std::byte* base = resources_.outputs.Ensure(offset + like.bytes());
  outputs_.entries.push_back({std::string(name), like.shape, like.dtype, like.padded, offset});
  outputs_.bytes = offset + like.bytes();
  return base + offset;
}

// A branch is not used twice in one call, so that two forks never wait for each other.
Stream BodyCall::Fork() {
  const Device device = context.stream.device();
  if (forked_.size() == resources_.branches.size()) {
    resources_.branches.push_back({device.NewStream(), Event(device)});
  }
  auto& [stream, event] = resources_.branches[forked_.size()];
  context.stream.Record(event);
  stream.Wait(event);
  forked_.push_back(true);
  context.arena.SuspendReuse();
  return stream;
}

void BodyCall::Join(const Stream& forked) {
  const auto branch =
      std::ranges::find(resources_.branches, forked, &BodyResources::Branch::stream);
  const auto index = static_cast<std::size_t>(branch - resources_.branches.begin());
  Require(index < forked_.size() && forked_[index],
          "Join needs a stream that Fork gave in this call, and that is not yet joined");
  forked.Record(branch->event);
  context.stream.Wait(branch->event);
  forked_[index] = false;
  context.arena.ResumeReuse();
}

bool BodyCall::JoinAll() {
  const bool any = std::ranges::count(forked_, true) > 0;
  for (std::size_t i = 0; i < forked_.size(); ++i) {
    if (forked_[i]) Join(resources_.branches[i].stream);
  }
  return any;
}

}  // namespace internal

const Stream& StepContext::stream() const { return call_.context.stream; }
std::int64_t StepContext::batch_size() const { return call_.stager.padded_rows(); }
LiveRows StepContext::rows() const { return call_.context.rows; }
Random StepContext::random() { return call_.context.NextRandom(); }

ArrayView StepContext::Input(std::string_view name) const {
  return call_.stager.Find(name, /*scalar=*/false);
}

const void* StepContext::TypedInput(std::string_view name, DType dtype) const {
  const ArrayView array = Input(name);
  Require(array.dtype == dtype, "input \"%s\" is %s, and the step reads it as %s", name,
          Name(array.dtype), Name(dtype));
  return array.data;
}

LiveScalar StepContext::Scalar(std::string_view name) const {
  return LiveScalar(static_cast<const float*>(call_.stager.Find(name, /*scalar=*/true).data));
}

void* StepContext::ScratchBytes(std::int64_t count, std::size_t size) {
  Require(count >= 0 &&
              static_cast<std::size_t>(count) <= std::numeric_limits<std::size_t>::max() / size,
          "Scratch cannot give %d elements", count);
  return call_.Scratch(static_cast<std::size_t>(count) * size);
}

void* StepContext::Declare(std::string_view name, const ArrayView& like) {
  return call_.Declare(name, like);
}

void StepContext::Output(std::string_view name, const ArrayView& array) {
  Require(array.location == Location::kDevice, "output \"%s\" must be a device array", name);
  stream().CopyOnDevice(Declare(name, array), array.data, array.bytes());
}

Stream StepContext::Fork() { return call_.Fork(); }
void StepContext::Join(const Stream& forked) { call_.Join(forked); }

}  // namespace stepgraph

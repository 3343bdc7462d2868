#include "body_call.h"

#include <algorithm>

#include "stepgraph/internal/require.h"

namespace stepgraph::internal {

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

// Each fork of a call gets its own stream, so that two forks never wait for each other.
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

}  // namespace stepgraph::internal

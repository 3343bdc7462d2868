#include "result_ring.h"

namespace stepgraph::internal {

void ResultState::Wait(std::source_location where) {
  if (failure) throw Error(*failure);
  if (pending == nullptr) return;
  if (const std::shared_ptr<Runner> timer = runner.lock()) {
    timer->Await(*pending, step, where);
  } else {
    pending->Synchronize(where);
  }
  pending = nullptr;
}

void ResultState::MoveToHeap() {
  if (data != heap.data()) heap.assign(data, data + outputs->bytes);
  data = heap.data();
  pending = nullptr;
  runner.reset();
}

ResultRing::ResultRing(const Stream& stream, std::size_t slots)
    : stream_(stream), pinned_(stream.device(), slots) {
  slots_.reserve(slots);
  for (std::size_t i = 0; i < slots; ++i) {
    slots_.push_back({Event(stream.device()), std::make_shared<ResultState>()});
  }
}

ResultRing::~ResultRing() {
  for (Slot& slot : slots_) {
    try {
      slot.copied.Synchronize();
      if (slot.state.use_count() > 1) slot.state->MoveToHeap();
    } catch (const Error& error) {
      slot.state->failure = error;
    }
  }
}

const Event& ResultRing::Fetch(std::size_t slot, const void* device, const SharedOutputs& outputs,
                               std::int64_t rows, const std::shared_ptr<Runner>& runner,
                               std::uint64_t step) {
  auto& [copied, state] = slots_[slot];
  if (state.use_count() > 1) {
    state->MoveToHeap();
    state = std::make_shared<ResultState>();
  }
  std::byte* pinned = pinned_.Get(slot, outputs->bytes);
  stream_.CopyToHost(pinned, device, outputs->bytes);
  stream_.Record(copied);
  if (state->outputs != outputs) state->outputs = outputs;
  state->rows = rows;
  state->data = pinned;
  state->pending = &copied;
  state->runner = runner;
  state->step = step;
  return copied;
}

std::vector<Contents> ResultRing::Read(std::size_t slot) const {
  ResultState& state = *slots_[slot].state;
  state.Wait();
  std::vector<Contents> contents;
  for (const Outputs::Entry& entry : state.outputs->entries) {
    const std::byte* begin = state.data + entry.offset;
    const ArrayView array{begin, state.UnpaddedShape(entry), entry.dtype};
    contents.push_back({"output " + entry.name, entry.dtype, {begin, begin + array.bytes()}});
  }
  return contents;
}

}  // namespace stepgraph::internal

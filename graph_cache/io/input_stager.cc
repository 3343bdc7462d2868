#include "input_stager.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <cstring>

#include "stepgraph/internal/require.h"

namespace stepgraph::internal {
namespace {

// At 25 GB/s this much takes 5 µs, about what the extra calls of the second stream cost the host.
constexpr std::size_t kLargeBytes = 128 << 10;

bool IsBatched(const Input& input) {
  return !input.is_scalar && !input.unbatched && input.array.shape.rank() > 0;
}

}  // namespace

InputStager::InputStager(const Stream& stream, const Options& options, std::size_t slots)
    : stream_(stream),
      buckets_(options.buckets),
      memory_(stream.device()),
      pinned_(stream.device(), slots),
      arrivals_(stream.device(), slots),
      handover_(stream.device()) {}

void InputStager::Describe(std::span<const Input> inputs, Key& key) {
  FindBatch(inputs);
  key.batch = padded_rows_;
  placed_.clear();
  for (const Input& input : inputs) {
    for (const Placed& earlier : placed_) {
      if (earlier.input->name == input.name) Reject("two inputs are named \"%s\"", input.name);
    }
    placed_.push_back(Place(input));
    if (input.is_scalar) {
      key.AddScalar(input.name);
    } else {
      key.Add({input.name, placed_.back().padded});
      if (pads() && input.unbatched) key.Add({"unbatched", input.name});
    }
  }
  packed_end_ = LayOut(Route::kPacked, sizeof(Header));
  large_end_ = LayOut(Route::kLarge, packed_end_);
  end_ = LayOut(Route::kOnDevice, large_end_);
}

void InputStager::FindBatch(std::span<const Input> inputs) {
  const auto first = std::ranges::find_if(inputs, IsBatched);
  rows_ = first != inputs.end() ? first->array.shape[0] : 0;
  const auto bucket = std::ranges::lower_bound(buckets_, rows_);
  padded_rows_ = bucket != buckets_.end() && first != inputs.end() ? *bucket : rows_;
}

InputStager::Placed InputStager::Place(const Input& input) const {
  if (input.is_scalar) return {&input, {}, Route::kPacked, 0};
  ArrayView padded = input.array;
  if (padded.data == nullptr && padded.bytes() > 0) {
    Reject("input \"%s\" is a null pointer", input.name);
  }
  if (input.producer != nullptr && padded.location != Location::kDevice) {
    Reject("input \"%s\" has a producer stream, so it must be a device array", input.name);
  }
  padded.padded = pads() && IsBatched(input);
  if (padded.padded) {
    if (padded.shape[0] != rows_) {
      Reject(
          "input \"%s\" has %d rows, and the batch has %d. If its first axis is not the batch, "
          "mark it Unbatched()",
          input.name, padded.shape[0], rows_);
    }
    padded.shape = padded.shape.With(0, padded_rows_);
  }
  if (padded.location == Location::kDevice) return {&input, padded, Route::kOnDevice, 0};
  // The CPU has no copy engine that could work beside the step.
  const bool large = padded.bytes() > kLargeBytes && stream_.device().backend() == Backend::kCuda;
  return {&input, padded, large ? Route::kLarge : Route::kPacked, 0};
}

std::size_t InputStager::LayOut(Route route, std::size_t offset) {
  for (Placed& placed : placed_) {
    if (placed.route != route) continue;
    placed.offset =
        placed.input->is_scalar ? RoundUp(offset, sizeof(float)) : RoundUp(offset, kAlignment);
    offset = placed.offset + placed.padded.bytes();
  }
  return offset;
}

void InputStager::Feed(std::size_t slot, RandomPosition position) {
  base_ = memory_.Ensure(end_);
  std::byte* pinned = pinned_.Get(slot, large_end_);
  const Header header{position, rows_};
  std::memcpy(pinned, &header, sizeof header);
  for (const auto& [input, padded, route, offset] : placed_) {
    if (input->is_scalar) {
      const auto value = static_cast<float>(input->scalar);
      std::memcpy(pinned + offset, &value, sizeof value);
    } else if (route != Route::kOnDevice) {
      const std::size_t given = input->array.bytes();
      if (given > 0) std::memcpy(pinned + offset, input->array.data, given);
      if (padded.padded) std::memset(pinned + offset + given, 0, padded.bytes() - given);
    }
  }
  stream_.CopyToDevice(base_, pinned, packed_end_);
  if (large_end_ > packed_end_) SendLarge(slot, pinned);
  for (const Placed& placed : placed_) {
    if (placed.route == Route::kOnDevice) CopyOnDevice(placed);
  }
}

// The copy stream may run ahead of earlier steps, so it writes to the slot, which no graph reads.
void InputStager::SendLarge(std::size_t slot, const std::byte* pinned) {
  const std::size_t begin = RoundUp(packed_end_, kAlignment);
  const std::size_t bytes = large_end_ - begin;
  std::byte* arrivals = arrivals_.Get(slot, bytes);
  if (!copy_stream_) copy_stream_ = stream_.device().NewStream();
  copy_stream_->CopyToDevice(arrivals, pinned + begin, bytes);
  try {
    copy_stream_->Record(handover_);
    stream_.Wait(handover_);
  } catch (const Error&) {
    copy_stream_->Synchronize();  // The next call will fill the slot that it is reading.
    throw;
  }
  stream_.CopyOnDevice(base_ + begin, arrivals, bytes);
}

void InputStager::CopyOnDevice(const Placed& placed) {
  const Input& input = *placed.input;
  const bool foreign = input.producer != nullptr && *input.producer != stream_;
  if (foreign) {
    input.producer->Record(handover_);
    stream_.Wait(handover_);
  }
  const std::size_t given = input.array.bytes();
  stream_.CopyOnDevice(base_ + placed.offset, input.array.data, given);
  if (foreign) {
    stream_.Record(handover_);
    input.producer->Wait(handover_);
  }
  stream_.Zero(base_ + placed.offset + given, placed.padded.bytes() - given);
}

void InputStager::Trim() {
  pinned_.Trim();
  arrivals_.Trim();
}

ArrayView InputStager::Find(std::string_view name, bool scalar) const {
  for (const Placed& placed : placed_) {
    if (placed.input->name != name) continue;
    Require(placed.input->is_scalar == scalar, "\"%s\" is %s", name,
            scalar ? "an array: read it with Input" : "a live scalar: read it with Scalar");
    ArrayView view = placed.padded;
    view.data = base_ + placed.offset;
    view.location = Location::kDevice;
    return view;
  }
  const auto quoted = [](std::string* out, const Placed& placed) {
    absl::StrAppendFormat(out, "\"%s\"", placed.input->name);
  };
  Reject("the step asks for \"%s\", and Run was given %s", name,
         placed_.empty() ? "no inputs" : absl::StrJoin(placed_, ", ", quoted));
}

}  // namespace stepgraph::internal

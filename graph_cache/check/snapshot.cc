#include "snapshot.h"

#include <algorithm>
#include <utility>

#include "stepgraph/internal/require.h"

namespace stepgraph::internal {

Snapshot::Snapshot(const Stream& stream, const State& state) : stream_(stream), state_(&state) {
  stream_.device().Synchronize();
  for (const auto& [name, array] : state.arrays()) {
    Require(array.data != nullptr || array.bytes() == 0, "the state's \"%s\" is a null pointer",
            name);
    std::vector<std::byte>& copy = copies_.emplace_back(array.bytes());
    if (array.location == Location::kDevice) {
      stream_.Read(copy.data(), array.data, copy.size());
    } else {
      std::copy_n(static_cast<const std::byte*>(array.data), copy.size(), copy.begin());
    }
  }
}

void Snapshot::Restore() const {
  stream_.device().Synchronize();
  for (std::size_t i = 0; i < copies_.size(); ++i) {
    const ArrayView& array = state_->arrays()[i].array;
    void* target = const_cast<void*>(array.data);  // A State's arrays are writable.
    if (array.location == Location::kDevice) {
      stream_.Write(target, copies_[i].data(), copies_[i].size());
    } else {
      std::ranges::copy(copies_[i], static_cast<std::byte*>(target));
    }
  }
}

std::vector<Contents> Snapshot::TakeDeviceContents() && {
  std::vector<Contents> contents;
  for (std::size_t i = 0; i < copies_.size(); ++i) {
    const auto& [name, array] = state_->arrays()[i];
    if (array.location == Location::kDevice) {
      contents.push_back({name, array.dtype, std::move(copies_[i])});
    }
  }
  return contents;
}

}  // namespace stepgraph::internal

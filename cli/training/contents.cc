#include "contents.h"

#include <absl/strings/str_format.h>
#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "stepgraph/engine/function_ref.h"
#include "stepgraph/engine/stream.h"

namespace stepgraph::cli {
namespace {

// In pieces, so that the host needs no room for a large one. Each is aligned as a float is.
void ReadInPieces(const ArrayView& array, Device device, FunctionRef<void(std::string_view)> take) {
  constexpr std::size_t kMostFloats = 1 << 20;
  const auto* bytes = static_cast<const char*>(array.data);
  if (array.location != Location::kDevice) return take({bytes, array.bytes()});
  std::vector<float> piece(std::min(kMostFloats, array.bytes() / sizeof(float) + 1));
  for (std::size_t done = 0; done < array.bytes();) {
    const std::size_t size = std::min(std::span(piece).size_bytes(), array.bytes() - done);
    device.stream().Read(piece.data(), bytes + done, size);
    take({reinterpret_cast<const char*>(piece.data()), size});
    done += size;
  }
}

}  // namespace

Checksum& Checksum::Add(std::string_view bytes) {
  if (bytes.empty()) return *this;  // zlib takes a null pointer for a request to start again.
  value_ = static_cast<std::uint32_t>(
      crc32_z(value_, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
  return *this;
}

Checksum& Checksum::Add(const State& state, Device device) {
  std::vector<NamedArray> arrays = state.arrays();
  std::ranges::sort(arrays, {}, &NamedArray::name);
  for (const auto& [name, array] : arrays) {
    Add(name);
    ReadInPieces(array, device, [&](std::string_view piece) { Add(piece); });
  }
  return *this;
}

Checksum& Checksum::Add(const Split& split) {
  for (const Column& column : split.columns) {
    const ArrayView& view = column.array.view;
    Add(Name(view.dtype)).Add(column.sample.ToString()).Add(view);
  }
  return *this;
}

Checksum& Checksum::Add(const ArrayView& on_host) {
  return Add({static_cast<const char*>(on_host.data), on_host.bytes()});
}

std::string Checksum::text() const { return absl::StrFormat("%08x", value_); }

bool IsSpoilt(const ArrayView& array, Device device, bool may_be_infinite) {
  if (array.dtype != DType::kFloat32) return false;
  bool spoilt = false;
  ReadInPieces(array, device, [&](std::string_view piece) {
    const std::span values(reinterpret_cast<const float*>(piece.data()),
                           piece.size() / sizeof(float));
    spoilt = spoilt || std::ranges::any_of(values, [=](float value) {
               return may_be_infinite ? std::isnan(value) : !std::isfinite(value);
             });
  });
  return spoilt;
}

}  // namespace stepgraph::cli

#include "stepgraph/ops/safetensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "stepgraph/internal/elements.h"
#include "stepgraph/internal/files.h"
#include "stepgraph/internal/require.h"

// The format: a little-endian 64-bit length, a JSON header of that length, and the tensors' bytes.
namespace stepgraph {
namespace {

static_assert(std::endian::native == std::endian::little);

using Json = nlohmann::json;

constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;
constexpr const char* kMetadata = "__metadata__";
// In the order of DType.
constexpr std::array<std::string_view, 13> kDTypes = {
    "F32", "F64", "F16", "BF16", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "BOOL"};

struct Placed {
  ArrayView array;
  std::uint64_t begin;
  std::uint64_t end;
  std::string unsupported;  // Its dtype, if we have none like it. It then has no `array`.
};

std::vector<std::int64_t> Naturals(const Json& list) {
  Require(list.is_array(), "a list of sizes is not a list");
  std::vector<std::int64_t> numbers;
  for (const Json& number : list) {
    Require(number.is_number_unsigned() && number.get<std::int64_t>() >= 0,
            "a size or offset is not a natural number");
    numbers.push_back(number.get<std::int64_t>());
  }
  return numbers;
}

Placed ParseEntry(const Json& entry) {
  Require(entry.is_object() && entry.contains("dtype") && entry.at("dtype").is_string() &&
              entry.contains("shape") && entry.contains("data_offsets"),
          "it lacks a dtype, a shape or offsets");
  const auto& dtype = entry.at("dtype").get_ref<const std::string&>();
  const auto* known = std::ranges::find(kDTypes, dtype);
  const std::vector<std::int64_t> offsets = Naturals(entry.at("data_offsets"));
  if (known == kDTypes.end()) {
    Require(offsets.size() == 2 && offsets[0] <= offsets[1], "its offsets are not a range");
    return {{},
            static_cast<std::uint64_t>(offsets[0]),
            static_cast<std::uint64_t>(offsets[1]),
            dtype.empty() ? "\"\"" : dtype};
  }
  const ArrayView array{nullptr, Shape(Naturals(entry.at("shape"))),
                        static_cast<DType>(known - kDTypes.begin())};
  Require(offsets.size() == 2 && std::cmp_equal(offsets[1] - offsets[0], array.bytes()),
          "its offsets do not span the %d bytes of %s %s", array.bytes(), dtype,
          array.shape.ToString());
  return {array, static_cast<std::uint64_t>(offsets[0]), static_cast<std::uint64_t>(offsets[1])};
}

Json ReadHeader(const internal::InputFile& file, std::uint64_t& body_offset) {
  const std::string& name = file.name();
  std::uint64_t length = 0;
  Require(file.size() > sizeof length, "%s is not a safetensors file: it has only %d bytes", name,
          file.size());
  file.Read(0, &length, sizeof length);
  const std::string start = file.Read(sizeof length, 1);
  Require(start == "{" || start == " ", "%s is not a safetensors file", name);
  Require(length <= kMaxHeaderBytes, "%s claims a header of %d bytes, and the limit is 100 MB",
          name, length);
  Json header = Json::parse(file.Read(sizeof length, length), nullptr, /*allow_exceptions=*/false);
  Require(header.is_object(), "%s is damaged: its header is not a JSON object", name);
  body_offset = sizeof length + length;
  return header;
}

std::vector<float> AsFloats(const ArrayView& source) {
  std::vector<float> values(static_cast<std::size_t>(source.shape.elements()));
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<float>(internal::ElementAt(source.data, source.dtype, i));
  }
  return values;
}

}  // namespace

Safetensors::Safetensors(const std::filesystem::path& path) : path_(path.string()) {
  const internal::InputFile file(path);
  std::uint64_t body_offset = 0;
  const Json header = ReadHeader(file, body_offset);
  std::vector<std::pair<std::string, Placed>> tensors;
  for (const auto& [name, entry] : header.items()) {
    try {
      if (name != kMetadata) {
        tensors.emplace_back(name, ParseEntry(entry));
      } else if (entry.is_object()) {
        for (const auto& [key, value] : entry.items()) {
          if (value.is_string()) metadata_[key] = value.get<std::string>();
        }
      }
    } catch (const Error& error) {
      Reject("%s: tensor \"%s\": %s", path_, name, error.what());
    }
  }

  std::ranges::sort(tensors, {}, [](const auto& entry) {
    return std::pair(entry.second.begin, entry.second.end);
  });
  std::uint64_t end = 0;
  for (const auto& [name, placed] : tensors) {
    if (placed.begin == placed.end) continue;
    Require(placed.begin == end,
            "%s is damaged: tensor \"%s\" does not start where the one before it ends", path_,
            name);
    end = placed.end;
  }
  const std::uint64_t present = file.size() - body_offset;
  Require(end <= present, "%s is truncated: its tensors need %d bytes, and it has %d", path_, end,
          present);
  Require(end == present, "%s is damaged: %d bytes follow its last tensor", path_, present - end);

  const std::shared_ptr<std::byte> body = internal::AllocateForFile(end, path_);
  file.Read(body_offset, body.get(), end);
  bytes_ = body;
  for (auto& [name, placed] : tensors) {
    placed.array.data = body.get() + std::min(placed.begin, end);
    if (placed.unsupported.empty()) {
      arrays_[name] = placed.array;
    } else {
      unsupported_[name] = placed.unsupported;
    }
  }
}

void Safetensors::CopyTo(const State& state, Device device) const {
  for (const auto& [name, target] : state.arrays()) {
    if (const auto other = unsupported_.find(name); other != unsupported_.end()) {
      Reject("%s: tensor \"%s\": dtype %s is not supported", path_, name, other->second);
    }
    const auto found = arrays_.find(name);
    Require(found != arrays_.end(), "%s has no tensor \"%s\": is it of another model?", path_,
            name);
    const ArrayView& source = found->second;
    const bool converts = target.dtype == DType::kFloat32 && internal::IsFloating(source.dtype);
    Require(source.shape == target.shape && (source.dtype == target.dtype || converts),
            "%s: tensor \"%s\" is %s %s, and the model's is %s %s", path_, name, Name(source.dtype),
            source.shape.ToString(), Name(target.dtype), target.shape.ToString());
  }
  device.Synchronize();
  for (const auto& [name, target] : state.arrays()) {
    const ArrayView& source = arrays_.at(name);
    const std::vector<float> converted =
        source.dtype != target.dtype ? AsFloats(source) : std::vector<float>();
    const void* from = source.dtype != target.dtype ? converted.data() : source.data;
    void* to = const_cast<void*>(target.data);  // A State's arrays are writable.
    if (target.location == Location::kDevice) {
      device.stream().Write(to, from, target.bytes());
    } else {
      std::copy_n(static_cast<const std::byte*>(from), target.bytes(), static_cast<std::byte*>(to));
    }
  }
}

void SaveSafetensors(const std::filesystem::path& path, const State& state, Device device,
                     const Metadata& metadata) {
  // The widest elements first, which keeps every tensor aligned.
  std::vector<NamedArray> arrays = state.arrays();
  std::ranges::stable_sort(arrays, std::greater(),
                           [](const NamedArray& entry) { return SizeOf(entry.array.dtype); });
  Json header = Json::object();
  if (!metadata.empty()) header[kMetadata] = metadata;
  std::uint64_t end = 0;
  for (const auto& [name, array] : arrays) {
    Require(name != kMetadata && !header.contains(name), "cannot save a second tensor named \"%s\"",
            name);
    const std::uint64_t begin = std::exchange(end, end + array.bytes());
    header[name] = {{"dtype", kDTypes.at(static_cast<std::size_t>(array.dtype))},
                    {"shape", std::vector(array.shape.dims().begin(), array.shape.dims().end())},
                    {"data_offsets", {begin, end}}};
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error&) {
    Reject("cannot save %s: a name or a metadata value is not UTF-8", path.string());
  }
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const std::uint64_t length = text.size();
  Require(length <= kMaxHeaderBytes,
          "cannot save %s: its header would be over the format's limit of 100 MB", path.string());

  device.Synchronize();
  internal::OutputFile file(path);
  file.Write({reinterpret_cast<const char*>(&length), sizeof length});
  file.Write(text);
  std::string bytes;
  for (const auto& [name, array] : arrays) {
    if (array.location == Location::kDevice) {
      bytes.resize(array.bytes());
      device.stream().Read(bytes.data(), array.data, bytes.size());
      file.Write(bytes);
    } else {
      file.Write({static_cast<const char*>(array.data), array.bytes()});
    }
  }
  file.Commit();
}

}  // namespace stepgraph

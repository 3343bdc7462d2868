#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>
#include <utility>
#include <vector>

#include "stepgraph/internal/cli/source.h"
#include "stepgraph/internal/files.h"
#include "stepgraph/internal/require.h"

// A .npy file: a magic string, a version, a length, a Python dict of that length, and the elements.
namespace stepgraph::cli {
namespace {

constexpr std::uint32_t kMaxHeaderBytes = 1 << 20;
// In the order of DType. NumPy has no bfloat16.
constexpr std::array<std::string_view, 13> kCodes = {"f4", "f8", "f2", "-",  "i1", "i2", "i4",
                                                     "i8", "u1", "u2", "u4", "u8", "b1"};

struct Header {
  ArrayView array;
  bool big_endian;
  bool column_major;
};

// What follows `'key':` in a dict without spaces.
std::string_view ValueOf(std::string_view dict, const std::string& key) {
  const std::size_t at = dict.find("'" + key + "':");
  Require(at != std::string_view::npos, "its header has no %s", key);
  return dict.substr(at + key.size() + 3);
}

std::string Enclosed(std::string_view text, char open, char close) {
  const std::size_t end = text.find(close, 1);
  Require(text.starts_with(open) && end != std::string_view::npos, "its header cannot be read");
  return std::string(text.substr(1, end - 1));
}

Header Parse(std::string dict) {
  std::erase(dict, ' ');
  std::ranges::replace(dict, '"', '\'');
  Require(!ValueOf(dict, "descr").starts_with('['),
          "it holds records; save each field as an array of its own");
  const std::string descr = Enclosed(ValueOf(dict, "descr"), '\'', '\'');
  const std::string code = descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size()));
  const auto* known = std::ranges::find(kCodes, code);
  Require(known != kCodes.end() && code != "-", "it holds %s (%s), and only numbers can be read",
          code.starts_with('O') ? "Python objects" : "another dtype", descr);

  std::vector<std::int64_t> dims;
  const std::vector<std::string> sizes =
      absl::StrSplit(Enclosed(ValueOf(dict, "shape"), '(', ')'), ',', absl::SkipEmpty());
  for (std::string size : sizes) {
    if (size.ends_with('L')) size.pop_back();  // Python 2's long.
    Require(absl::SimpleAtoi(size, &dims.emplace_back()), "its shape cannot be read");
  }
  const std::string_view order = ValueOf(dict, "fortran_order");
  Require(order.starts_with("True") || order.starts_with("False"), "its header cannot be read");
  return {{nullptr, Shape(dims), static_cast<DType>(known - kCodes.begin())},
          descr.starts_with('>'),
          order.starts_with("True")};
}

void ToRowMajor(std::byte* to, const std::byte* from, const ArrayView& array) {
  const std::span<const std::int64_t> dims = array.shape.dims();
  const auto size = static_cast<std::int64_t>(SizeOf(array.dtype));
  std::vector<std::int64_t> steps(dims.size(), size);
  for (std::size_t axis = 1; axis < dims.size(); ++axis) {
    steps[axis] = steps[axis - 1] * dims[axis - 1];
  }
  std::vector<std::int64_t> index(dims.size());
  std::int64_t offset = 0;
  for (std::int64_t i = 0; i < array.shape.elements(); ++i) {
    std::memcpy(to + i * size, from + offset, static_cast<std::size_t>(size));
    // Advances `index` in row-major order, and `offset` to that element of the column-major source.
    for (std::size_t axis = dims.size(); axis-- > 0;) {
      offset += steps[axis];
      if (++index[axis] < dims[axis]) break;
      offset -= steps[axis] * dims[axis];
      index[axis] = 0;
    }
  }
}

}  // namespace

Array ReadNpy(const std::string& name, std::uint64_t size, std::uint64_t stored,
              FunctionRef<void(void*, std::size_t)> read) {
  std::uint64_t left = size;
  const auto take = [&](void* to, std::size_t bytes) {
    Require(bytes <= left, "%s is truncated", name);
    read(to, bytes);
    left -= bytes;
  };
  std::string magic(8, '\0');
  take(magic.data(), magic.size());
  Require(magic.starts_with("\x93NUMPY"), "%s is not a .npy file", name);
  Require(magic[6] >= 1 && magic[6] <= 3, "%s is of .npy version %d, and 1 to 3 can be read", name,
          int{magic[6]});
  std::uint32_t length = 0;
  take(&length, magic[6] == 1 ? 2 : 4);
  Require(length <= kMaxHeaderBytes, "%s claims a header of %d bytes, and the limit is 1 MiB", name,
          length);
  std::string dict(length, '\0');
  take(dict.data(), dict.size());
  Header header{};
  try {
    header = Parse(dict);
  } catch (const Error& error) {
    Reject("%s: %s", name, error.what());
  }

  ArrayView& array = header.array;
  Require(array.bytes() <= left, "%s is truncated: its header claims %d bytes, and it has %d", name,
          array.bytes(), left);
  Require(array.bytes() == left,
          "%s holds %d bytes more than its header says: is it several arrays, or damaged?", name,
          left - array.bytes());
  std::shared_ptr<std::byte> data = AllocateExpanded(left, stored, name);
  take(data.get(), left);
  if (header.big_endian) SwapBytes(data.get(), array.bytes(), SizeOf(array.dtype));
  if (header.column_major) {
    const std::shared_ptr<std::byte> columns =
        std::exchange(data, stepgraph::internal::AllocateForFile(array.bytes(), name));
    ToRowMajor(data.get(), columns.get(), array);
  }
  array.data = data.get();
  return {array, data};
}

Array ReadNpyFile(const std::filesystem::path& path) {
  const stepgraph::internal::InputFile file(path);
  std::uint64_t offset = 0;
  return ReadNpy(file.name(), file.size(), file.size(), [&](void* to, std::size_t bytes) {
    file.Read(offset, to, bytes);
    offset += bytes;
  });
}

}  // namespace stepgraph::cli

#include "stepgraph/internal/cli/source.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <cstdio>
#include <fstream>

#include "stepgraph/internal/files.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/ops/safetensors.h"
#include "table.h"
#include "tokens.h"

namespace stepgraph::cli {
namespace {

namespace fs = std::filesystem;

// Ordinary data shrinks a few times, and sparse data a hundred; only a constant reaches 1,000.
constexpr std::uint64_t kMostExpansion = 500;
constexpr std::uint64_t kAlwaysAllowedBytes = 256 << 20;

std::string Extension(const fs::path& path) {
  return absl::AsciiStrToLower(path.extension().string());
}

Arrays OpenSafetensors(const fs::path& path) {
  const auto file = std::make_shared<const Safetensors>(path);
  Arrays arrays;
  for (const auto& [name, view] : file->arrays()) {
    arrays[name] = [array = Array{view, file}] { return array; };
  }
  for (const auto& [name, dtype] : file->unsupported()) {
    arrays[name] = [message = absl::StrFormat("%s: \"%s\" is %s, which is not supported",
                                              path.string(), name, dtype)]() -> Array {
      Reject("%s", message);
    };
  }
  return arrays;
}

}  // namespace

Format FormatOf(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return Format::kFolder;
  const stepgraph::internal::InputFile file(path);
  const std::string start = file.Read(0, std::min<std::uint64_t>(file.size(), 64 << 10));
  if (start.starts_with("\x93NUMPY")) return Format::kNpy;
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) return Format::kNpz;
  // Safetensors starts with a 64-bit length, whose upper half is zero, and then JSON.
  if (start.size() > 8 && start.compare(4, 5, "\0\0\0\0{", 5) == 0) return Format::kSafetensors;
  const std::string extension = Extension(path);
  if (extension == ".safetensors") return Format::kSafetensors;
  Require(extension != ".npy" && extension != ".npz", "%s is not a %s file, or is truncated",
          file.name(), extension);
  return extension == ".bin" && start.find('\0') != std::string::npos ? Format::kTokens
                                                                      : Format::kText;
}

std::string Rereadable(const std::string& path) {
  static std::map<std::string, std::string> copies;
  if (const auto copy = copies.find(path); copy != copies.end()) return copy->second;
  std::error_code ignored;
  if (!fs::is_fifo(path, ignored)) return path;
  std::FILE* file = std::tmpfile();  // It has no name, and lasts as long as the process.
  if (file == nullptr) Fail(ErrorCode::kIo, "cannot make a temporary file for the pipe %s", path);
  const std::string copy = absl::StrFormat("/dev/fd/%d", fileno(file));
  std::ofstream to(copy, std::ios::binary);
  if (!(to << std::ifstream(path, std::ios::binary).rdbuf()).flush()) {
    Reject("the pipe %s is empty, or there is no room for a temporary copy of it", path);
  }
  return copies[path] = copy;
}

Arrays OpenData(const fs::path& path, const NameMap& names) {
  switch (FormatOf(path)) {
    case Format::kFolder:
      return OpenFolder(path, names);
    case Format::kSafetensors:
      return OpenSafetensors(path);
    case Format::kNpy:
      return {{"x", [path] { return ReadNpyFile(path); }}};
    case Format::kNpz:
      return OpenNpz(path);
    case Format::kTokens:
      return {{"input_ids", [path] { return ReadTokenFile(path); }}};
    default:
      TableColumns columns;
      return OpenTable(path, names, columns);
  }
}

std::shared_ptr<std::byte> AllocateExpanded(std::uint64_t bytes, std::uint64_t stored,
                                            const std::string& name) {
  Require(bytes <= kAlwaysAllowedBytes || bytes / kMostExpansion <= stored,
          "%s would expand from %d bytes to %d, and over 256 MiB the limit is %d times. If it is "
          "genuine, store it uncompressed",
          name, stored, bytes, kMostExpansion);
  return stepgraph::internal::AllocateForFile(bytes, name);
}

void SwapBytes(std::byte* data, std::size_t bytes, std::size_t size) {
  for (std::size_t i = 0; size > 1 && i < bytes; i += size) std::reverse(data + i, data + i + size);
}

}  // namespace stepgraph::cli

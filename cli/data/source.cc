#include "stepgraph/internal/cli/source.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "stepgraph/internal/files.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/ops/safetensors.h"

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
  return arrays;
}

Arrays OpenFolder(const fs::path& folder) {
  Arrays arrays = OpenIdxFolder(folder);
  if (!arrays.empty()) return arrays;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (Extension(entry.path()) == ".npy") {
      arrays[entry.path().stem().string()] = [path = entry.path()] { return ReadNpyFile(path); };
    }
  }
  Require(!arrays.empty(),
          "%s has no .npy files, and no file like train-images-idx3-ubyte, gzipped or not",
          folder.string());
  return arrays;
}

}  // namespace

Format FormatOf(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return Format::kFolder;
  const stepgraph::internal::InputFile file(path);
  const std::string start = file.Read(0, std::min<std::uint64_t>(file.size(), 9));
  if (start.starts_with("\x93NUMPY")) return Format::kNpy;
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) return Format::kNpz;
  // Safetensors starts with a 64-bit length, whose high byte is zero (as no text's is), then JSON.
  if (start.size() == 9 && start[7] == '\0' && start[8] == '{') return Format::kSafetensors;
  const std::string extension = Extension(path);
  if (extension == ".safetensors") return Format::kSafetensors;
  Require(extension != ".npy" && extension != ".npz", "%s is not a %s file, or is truncated",
          file.name(), extension);
  return Format::kOther;
}

Arrays OpenData(const fs::path& path) {
  switch (FormatOf(path)) {
    case Format::kFolder:
      return OpenFolder(path);
    case Format::kSafetensors:
      return OpenSafetensors(path);
    case Format::kNpy:
      return {{"x", [path] { return ReadNpyFile(path); }}};
    case Format::kNpz:
      return OpenNpz(path);
    default:
      Reject("%s is not a safetensors, .npy or .npz file. For IDX files, name their folder",
             path.string());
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

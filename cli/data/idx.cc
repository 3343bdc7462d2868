#include <absl/strings/ascii.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <vector>

#include "stepgraph/internal/cli/source.h"
#include "stepgraph/internal/files.h"
#include "stepgraph/internal/require.h"

// An IDX file: two zero bytes, a dtype, a rank, big-endian 32-bit sizes, and big-endian elements.
namespace stepgraph::cli {
namespace {

namespace fs = std::filesystem;

// No deflate stream grows by more than this.
constexpr std::uint64_t kMostGzipExpansion = 1032;

// A file that may be gzipped, whatever its name.
class Reader {
 public:
  explicit Reader(const fs::path& path)
      : name_(path.string()),
        size_(stepgraph::internal::InputFile(path).size()),
        file_(gzopen(path.c_str(), "rb"), gzclose) {
    Require(file_ != nullptr, "cannot read %s", name_);
  }

  std::uint64_t most_bytes() const {
    return gzdirect(file_.get()) != 0 ? size_ : size_ * kMostGzipExpansion;
  }

  std::uint64_t stored_bytes() const { return size_; }

  void Read(void* to, std::size_t bytes) {
    const std::size_t read = gzfread(to, 1, bytes, file_.get());
    RequireIntact();
    Require(read == bytes, "%s is truncated", name_);
  }

  // Reaching the end is also what verifies the checksum.
  void RequireEnd() {
    const bool more = gzgetc(file_.get()) != -1;
    RequireIntact();
    Require(!more, "%s is damaged: it holds more than its header says", name_);
  }

 private:
  void RequireIntact() {
    int status = Z_OK;
    gzerror(file_.get(), &status);
    Require(status != Z_BUF_ERROR, "%s is truncated", name_);
    Require(status == Z_OK, "%s is damaged: it cannot be decompressed", name_);
  }

  std::string name_;
  std::uint64_t size_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

// A file's name, with the differences between its common spellings removed.
std::string NormalizedName(const fs::path& path) {
  std::string name = absl::AsciiStrToLower(path.filename().string());
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  if (name.ends_with(')')) name = name.substr(0, name.rfind(" ("));  // A second download.
  std::ranges::replace_if(name, [](char c) { return c == '.' || c == '_'; }, '-');
  return name;
}

// "x", "y", "x_test" or "y_test", going by the file's name; empty if it is none of these.
std::string ArrayName(const fs::path& path) {
  const std::string stem = NormalizedName(path);
  const auto has = [&](const char* part) { return stem.find(part) != std::string::npos; };
  const bool is_idx =
      has("-idx") && (stem.ends_with("byte") || stem.ends_with("-int") || stem.ends_with("-idx"));
  if (path.filename().string().starts_with('.') || !is_idx || has("images") == has("labels")) {
    return "";
  }
  std::string array = has("images") ? "x" : "y";
  if (has("train")) return array;
  return has("t10k") || has("test") ? array + "_test" : "";
}

std::map<std::string, fs::path> FindFiles(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code failed;
  for (fs::directory_iterator entry(folder, failed); !failed && entry != fs::directory_iterator();
       entry.increment(failed)) {
    // Some archives unpack each file into a folder of the same name.
    std::error_code ignored;
    const fs::path inner = entry->path() / entry->path().filename();
    if (!entry->is_directory(ignored)) {
      paths.push_back(entry->path());
    } else if (fs::is_regular_file(inner, ignored)) {
      paths.push_back(inner);
    }
  }
  Require(!failed, "cannot read %s: %s", folder.string(), failed.message());
  std::ranges::sort(paths);
  std::map<std::string, fs::path> files;
  for (const fs::path& path : paths) {
    const std::string name = ArrayName(path);
    if (name.empty()) continue;
    const fs::path& chosen = files.try_emplace(name, path).first->second;
    Require(NormalizedName(chosen) == NormalizedName(path),
            "%s holds both %s and %s: keep one data set in a folder", folder.string(),
            chosen.filename().string(), path.filename().string());
  }
  return files;
}

}  // namespace

Array ReadIdx(const fs::path& path) {
  const std::map<int, DType> dtypes = {{0x08, DType::kUInt8},   {0x09, DType::kInt8},
                                       {0x0B, DType::kInt16},   {0x0C, DType::kInt32},
                                       {0x0D, DType::kFloat32}, {0x0E, DType::kFloat64}};
  Reader reader(path);
  std::array<std::uint8_t, 4> magic{};
  reader.Read(magic.data(), magic.size());
  const auto [zero, also_zero, code, rank] = magic;
  Require(
      zero == 0 && also_zero == 0 && dtypes.contains(code) && rank > 0 && rank <= Shape::kMaxRank,
      "%s is not an IDX file", path.string());
  const DType dtype = dtypes.at(code);
  std::vector<std::int64_t> dims(rank);
  auto claimed = static_cast<double>(SizeOf(dtype));
  for (std::int64_t& dim : dims) {
    std::uint32_t size = 0;
    reader.Read(&size, sizeof size);
    dim = __builtin_bswap32(size);
    claimed *= static_cast<double>(std::max<std::int64_t>(dim, 1));
  }
  Require(claimed <= static_cast<double>(reader.most_bytes()) || (dims[0] == 0 && claimed < 1e9),
          "%s is truncated: its header claims %.0f bytes", path.string(), claimed);
  ArrayView view{nullptr, Shape(dims), dtype};
  const std::shared_ptr<std::byte> data =
      AllocateExpanded(view.bytes(), reader.stored_bytes(), path.string());
  reader.Read(data.get(), view.bytes());
  reader.RequireEnd();
  SwapBytes(data.get(), view.bytes(), SizeOf(dtype));
  view.data = data.get();
  return {view, data};
}

std::map<std::string, fs::path> FindIdxFiles(const fs::path& folder) {
  std::map<std::string, fs::path> files = FindFiles(folder);
  std::error_code ignored;
  if (files.empty() && fs::is_directory(folder / "raw", ignored)) {
    files = FindFiles(folder / "raw");  // torchvision's.
  }
  if (files.empty()) return {};
  Require(files.contains("x"), "%s has no file like train-images-idx3-ubyte, gzipped or not",
          folder.string());
  Require(files.contains("y"), "%s has no file like train-labels-idx1-ubyte, gzipped or not",
          folder.string());
  return files;
}

}  // namespace stepgraph::cli

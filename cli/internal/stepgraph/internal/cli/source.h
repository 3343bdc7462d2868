#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "stepgraph/engine/array_view.h"
#include "stepgraph/engine/function_ref.h"

namespace stepgraph::cli {

// On the host, row-major and in this machine's byte order, but perhaps unaligned.
struct Array {
  ArrayView view;
  std::shared_ptr<const void> owner;
};

// A function that reads each array, by its stored name. Only the arrays that a workload asks for
// are read, so an archive may also hold members that we cannot read.
using Arrays = std::map<std::string, std::function<Array()>>;

// By the name of an input, such as "x" or "x_test": the array or the columns that --map gave it.
using NameMap = std::map<std::string, std::string>;

inline constexpr const char* kWhatIsRead =
    "--data takes safetensors, .npy and .npz files, CSV and TSV tables in UTF-8, and folders of "
    "IDX "
    "or .npy files; for tokens, also text and .bin files. Unpack or convert anything else";

// kText is a table, unless the workload asks for tokens.
enum class Format : std::uint8_t { kFolder, kSafetensors, kNpy, kNpz, kTokens, kText };

// Goes by the file's first bytes. Throws if its name ends in .npy or .npz and they match no format.
Format FormatOf(const std::filesystem::path& path);

// Readers open a file several times, so a pipe is first copied to a temporary file, whose path this
// returns. Any other path is returned as it is.
std::string Rereadable(const std::string& path);

Arrays OpenData(const std::filesystem::path& path, const NameMap& names);

Arrays OpenFolder(const std::filesystem::path& folder, const NameMap& names);
// MNIST's files and their like, as x, y, x_test and y_test; empty if the folder has none.
std::map<std::string, std::filesystem::path> FindIdxFiles(const std::filesystem::path& folder);
Array ReadIdx(const std::filesystem::path& path);
Array ReadNpyFile(const std::filesystem::path& path);
Arrays OpenNpz(const std::filesystem::path& path);
// Reads a .npy file or archive member of `size` bytes, which take `stored` bytes on disk. `read`
// copies the next bytes to the given address, or throws.
Array ReadNpy(const std::string& name, std::uint64_t size, std::uint64_t stored,
              FunctionRef<void(void*, std::size_t)> read);

// Memory for `bytes` that `stored` compressed bytes expand to. A decompression bomb is refused.
std::shared_ptr<std::byte> AllocateExpanded(std::uint64_t bytes, std::uint64_t stored,
                                            const std::string& name);
// Turns big-endian elements of `size` bytes into this machine's, which are little-endian.
void SwapBytes(std::byte* data, std::size_t bytes, std::size_t size);

}  // namespace stepgraph::cli

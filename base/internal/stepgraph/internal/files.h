#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

// Reading fails with kInvalidArgument and writing with kIo. Each message names the file.
namespace stepgraph::internal {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

// Uninitialised host memory for a file's contents. More than the machine has is refused at once.
std::shared_ptr<std::byte> AllocateForFile(std::uint64_t bytes, const std::string& name);

// Follows symbolic links, also to a file that does not exist yet.
std::filesystem::path FileBehind(std::filesystem::path path);

// Whether it is a pipe, a device or where a standard stream goes, and so cannot be replaced.
bool IsStream(const std::filesystem::path& path);
// For writing to one of those, in turn with that standard stream. Null if it fails.
std::FILE* OpenStream(const std::filesystem::path& path);

class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  const std::string& name() const { return name_; }
  std::uint64_t size() const { return size_; }
  // Throws if the file ends sooner.
  void Read(std::uint64_t offset, void* to, std::size_t bytes) const;
  std::string Read(std::uint64_t offset, std::uint64_t bytes) const;

 private:
  std::string name_;
  std::unique_ptr<std::FILE, CloseFile> file_;
  std::uint64_t size_ = 0;
};

// Writes a draft, which Commit renames over the file. A pipe or a device is written directly.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  static bool IsDraft(const std::filesystem::path& path);

  void Write(std::string_view bytes);
  void Commit();

 private:
  [[noreturn]] void Fail() const;

  std::string name_;
  std::filesystem::path target_;
  std::filesystem::path draft_;  // Empty if there is none to rename or remove.
  std::unique_ptr<std::FILE, CloseFile> file_;
};

}  // namespace stepgraph::internal

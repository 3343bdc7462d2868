#include "stepgraph/internal/files.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "stepgraph/internal/machine.h"
#include "stepgraph/internal/require.h"

namespace stepgraph::internal {
namespace {

std::string LastError() { return std::generic_category().message(errno); }

// stdout or stderr, if it is already open on this file; otherwise null.
std::FILE* StandardStream(const std::filesystem::path& path) {
  struct stat file{};
  if (stat(path.c_str(), &file) != 0) return nullptr;
  for (std::FILE* stream : {stdout, stderr}) {
    struct stat open{};
    if (fstat(fileno(stream), &open) == 0 && open.st_dev == file.st_dev &&
        open.st_ino == file.st_ino) {
      return stream;
    }
  }
  return nullptr;
}

// Creates a file in `folder` under a name that no other has, and sets `draft` to its path.
std::FILE* CreateDraft(const std::filesystem::path& folder, std::filesystem::path& draft) {
  std::string name = folder / ".stepgraph-XXXXXX.part";
  const int placeholder = mkostemps(name.data(), sizeof ".part" - 1, O_CLOEXEC);
  if (placeholder < 0) return nullptr;
  // That file has mode 0600, and the umask cannot be read safely among threads. So only its name
  // is kept: fopen applies the umask, and with "x" it fails rather than share a file.
  close(placeholder);
  unlink(name.c_str());
  std::FILE* file = std::fopen(name.c_str(), "wbxe");
  if (file != nullptr) draft = name;
  return file;
}

}  // namespace

std::shared_ptr<std::byte> AllocateForFile(std::uint64_t bytes, const std::string& name) {
  void* memory = bytes <= PhysicalMemoryBytes() ? std::malloc(bytes > 0 ? bytes : 1) : nullptr;
  if (memory == nullptr) {
    Reject("%s holds %.3g GB, which does not fit in memory: %s", name,
           static_cast<double>(bytes) / 1e9, MemoryLimitText());
  }
  return {static_cast<std::byte*>(memory), [](std::byte* block) { std::free(block); }};
}

std::filesystem::path FileBehind(std::filesystem::path path) {
  constexpr int kMostLinks = 40;  // As in Linux.
  std::error_code ignored;
  for (int i = 0; i < kMostLinks && std::filesystem::is_symlink(path, ignored); ++i) {
    path = path.parent_path() / std::filesystem::read_symlink(path, ignored);
  }
  return path;
}

bool IsStream(const std::filesystem::path& path) {
  std::error_code ignored;
  return StandardStream(path) != nullptr || std::filesystem::is_other(path, ignored);
}

std::FILE* OpenStream(const std::filesystem::path& path) {
  std::FILE* stream = StandardStream(path);
  if (stream == nullptr) return std::fopen(path.c_str(), "wbe");
  std::fflush(stream);
  return fdopen(dup(fileno(stream)), "wb");
}

InputFile::InputFile(const std::filesystem::path& path) : name_(path.string()) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) Reject("cannot read %s: %s", name_, LastError());
  Require(S_ISREG(status.st_mode), "cannot read %s: it is %s", name_,
          S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  file_.reset(std::fopen(path.c_str(), "rbe"));
  if (!file_) Reject("cannot read %s: %s", name_, LastError());
  size_ = static_cast<std::uint64_t>(status.st_size);
}

void InputFile::Read(std::uint64_t offset, void* to, std::size_t bytes) const {
  Require(offset <= size_ && bytes <= size_ - offset, "%s is truncated: it ends after %d bytes",
          name_, size_);
  if (bytes == 0) return;
  if (fseeko(file_.get(), static_cast<off_t>(offset), SEEK_SET) != 0 ||
      std::fread(to, 1, bytes, file_.get()) != bytes) {
    Reject("cannot read %s: %s", name_,
           std::feof(file_.get()) != 0 ? "it shrank meanwhile" : LastError());
  }
}

std::string InputFile::Read(std::uint64_t offset, std::uint64_t bytes) const {
  Require(bytes <= size_, "%s is truncated: it ends after %d bytes", name_, size_);
  std::string text(bytes, '\0');
  Read(offset, text.data(), text.size());
  return text;
}

OutputFile::OutputFile(const std::filesystem::path& path) : name_(path.string()) {
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (IsStream(path) || (exists && S_ISDIR(old.st_mode))) {
    file_.reset(OpenStream(path));
  } else if (!exists || access(path.c_str(), W_OK) == 0) {
    target_ = FileBehind(path);
    errno = ENOENT;
    if (target_.has_filename()) file_.reset(CreateDraft(target_.parent_path(), draft_));
    if (file_ && exists) fchmod(fileno(file_.get()), old.st_mode & 0777);
  }
  if (!file_) Fail();
}

bool OutputFile::IsDraft(const std::filesystem::path& path) {
  return fnmatch(".stepgraph-??????.part", path.filename().c_str(), 0) == 0;
}

OutputFile::~OutputFile() {
  if (!draft_.empty()) unlink(draft_.c_str());
}

void OutputFile::Write(std::string_view bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size()) {
    Fail();
  }
}

void OutputFile::Commit() {
  if (std::fflush(file_.get()) != 0 || (!draft_.empty() && fsync(fileno(file_.get())) != 0)) Fail();
  if (std::fclose(file_.release()) != 0) Fail();
  if (!draft_.empty() && std::rename(draft_.c_str(), target_.c_str()) != 0) Fail();
  draft_.clear();
}

void OutputFile::Fail() const {
  stepgraph::Fail(ErrorCode::kIo, "cannot write %s: %s", name_, LastError());
}

}  // namespace stepgraph::internal

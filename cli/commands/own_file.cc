#include "own_file.h"

#include <absl/cleanup/cleanup.h>
#include <sys/file.h>
#include <unistd.h>

#include <utility>

#include "stepgraph/internal/cli/console.h"
#include "stepgraph/internal/files.h"

namespace stepgraph::cli {
namespace {

namespace fs = std::filesystem;

std::optional<fs::file_time_type> WrittenAt(const std::string& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return std::nullopt;
  return fs::last_write_time(path, ignored);
}

}  // namespace

OwnFile::OwnFile(std::string path) : path_(std::move(path)), written_at_(WrittenAt(path_)) {}

void OwnFile::Write(FunctionRef<void(const std::string&)> write) {
  if (path_.empty()) return;
  if (stepgraph::internal::IsStream(path_)) return write(path_);
  // Jobs that start together also end together, so they take turns. Without a lock, we still write.
  fs::path lock = stepgraph::internal::FileBehind(path_);
  lock.replace_filename(absl::StrFormat(".stepgraph-%x.lock", hash_value(lock.filename())));
  const std::unique_ptr<std::FILE, stepgraph::internal::CloseFile> turn(
      std::fopen(lock.c_str(), "ae"));
  if (turn) flock(fileno(turn.get()), LOCK_EX);
  const absl::Cleanup remove_lock = [&] { unlink(lock.c_str()); };
  if (const auto now = WrittenAt(path_); now && now != written_at_) {
    const fs::path taken = path_;
    for (int number = 2; WrittenAt(path_); ++number) {
      path_ = fs::path(taken).replace_extension(std::to_string(number)) += taken.extension();
    }
    Warn(absl::StrFormat("another job has written %s meanwhile, so this one saves to %s",
                         taken.string(), path_));
  }
  write(path_);
  written_at_ = WrittenAt(path_);
}

}  // namespace stepgraph::cli

#include "csv_log.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <system_error>
#include <utility>

#include "stepgraph/internal/cli/console.h"
#include "stepgraph/report/export.h"

namespace stepgraph::cli {
namespace {

[[noreturn]] void FailToWrite(const std::string& path) {
  Fail(ErrorCode::kIo, "cannot write %s: %s", path, std::generic_category().message(errno));
}

}  // namespace

CsvLog::CsvLog(std::string path, std::int64_t steps_done) : path_(std::move(path)) {
  if (path_.empty()) return;
  const bool is_stream = stepgraph::internal::IsStream(path_);
  file_.reset(is_stream ? stepgraph::internal::OpenStream(path_) : std::fopen(path_.c_str(), "ae"));
  if (!file_) FailToWrite(path_);
  std::int64_t kept = 0;
  if (!is_stream) {
    const bool is_taken =
        flock(fileno(file_.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    Require(!is_taken, "--csv: another job is writing %s", path_);
    kept = steps_done > 0 ? BytesToKeep(steps_done) : 0;
    if (ftruncate(fileno(file_.get()), kept) != 0) FailToWrite(path_);
  }
  if (kept == 0) Write(CsvHeader());
}

// The header and the whole rows up to that step; nothing, if the file is no log of steps.
std::int64_t CsvLog::BytesToKeep(std::int64_t steps_done) {
  std::ifstream file(path_, std::ios::binary);
  const std::string header = CsvHeader();
  std::string line;
  // A release only ever adds columns at the end.
  if (!std::getline(file, line) || file.eof() || !line.starts_with("step,") ||
      !header.starts_with(line)) {
    return 0;
  }
  dropped_columns_ = static_cast<std::size_t>(std::ranges::count(header.substr(line.size()), ','));
  std::int64_t kept = std::ssize(line) + 1;
  while (std::getline(file, line) && !file.eof()) {
    if (std::strtoll(line.c_str(), nullptr, 10) > steps_done) {
      Say(absl::StrFormat("%s has rows after the checkpoint's step %d, which this run replaces",
                          path_, steps_done));
      break;
    }
    kept += std::ssize(line) + 1;
  }
  return kept;
}

void CsvLog::Add(const StepRecord& record, double loss) {
  if (!file_) return;
  std::string row = CsvRow(record, loss);
  for (std::size_t i = 0; i < dropped_columns_; ++i) row = row.substr(0, row.rfind(',')) + '\n';
  Write(row);
}

void CsvLog::Write(const std::string& text) {
  if (std::fputs(text.c_str(), file_.get()) != EOF && std::fflush(file_.get()) == 0) return;
  const auto broken = std::move(file_);
  if (errno != EPIPE) FailToWrite(path_);  // A closed pipe asks for a stop, by its signal.
}

}  // namespace stepgraph::cli

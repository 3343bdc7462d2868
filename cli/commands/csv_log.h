#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>

#include "stepgraph/graph_cache/ledger.h"
#include "stepgraph/internal/files.h"

namespace stepgraph::cli {

// The file of --csv. Each row is written as its step finishes, so a run that dies leaves its rows.
class CsvLog {
 public:
  // It keeps the file's rows of the first `steps_done` steps. With no path, it does nothing. Throws
  // if another job is writing the file.
  CsvLog(std::string path, std::int64_t steps_done);

  // Throws kIo if the row cannot be written, and then writes no more.
  void Add(const StepRecord& record, double loss);

 private:
  std::int64_t BytesToKeep(std::int64_t steps_done);
  void Write(const std::string& text);

  std::string path_;
  std::unique_ptr<std::FILE, stepgraph::internal::CloseFile> file_;
  std::size_t dropped_columns_ = 0;  // Those that the release which began the file did not have.
};

}  // namespace stepgraph::cli

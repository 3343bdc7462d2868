#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "stepgraph/engine/function_ref.h"

namespace stepgraph::cli {

// An output of a long run, which gives way if another job writes a file of that name meanwhile.
class OwnFile {
 public:
  explicit OwnFile(std::string path);

  const std::string& path() const { return path_; }
  // Calls `write` with the path, or from then on with another, such as c.2.st for c.st. With an
  // empty path it does nothing.
  void Write(FunctionRef<void(const std::string&)> write);

 private:
  std::string path_;
  std::optional<std::filesystem::file_time_type> written_at_;  // As we last saw the file.
};

}  // namespace stepgraph::cli

#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace stepgraph::internal {

// One way in which a graph differs from a later recording.
struct Finding {
  std::string place;   // Findings with the same place, as in each launch of one kernel, are merged.
  std::string text;    // "argument 3 of SgdUpdate was 0.1, now 0.09"
  std::string remedy;  // "make it a live scalar"
  bool is_fraction = false;  // A floating-point argument, and so no size or address.
  std::size_t repeats = 0;
};

class Findings {
 public:
  void Add(Finding finding);

  bool empty() const { return list_.empty(); }
  const std::vector<Finding>& list() const { return list_; }
  // All of them, with each remedy given once, after those that it mends.
  std::string ToString() const;

 private:
  std::vector<Finding> list_;
  std::size_t unlisted_ = 0;
};

struct AuditFindings {
  void MakeAllErrors();

  Findings errors;   // Certain differences.
  Findings doubts;   // Differences that may be harmless.
  Findings skipped;  // Nodes that could not be read.
};

}  // namespace stepgraph::internal

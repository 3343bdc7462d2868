#pragma once

/// @file
/// Pages and comparisons, from JSON reports.

#include <string>

namespace stepgraph {

/// A report from ToJson.
///
/// @code
/// const sg::SavedReport saved{"run", sg::ToJson(sg::Summarize(cache.Drain()))};
/// std::ofstream("run.html") << sg::ToHtml(saved);
/// @endcode
///
/// @throws Error kInvalidArgument from whatever reads it, if it has a newer schema or a field of
/// the wrong kind.
struct SavedReport {
  std::string name;  ///< For messages.
  std::string json;  ///< The whole document.
};

/// One page that needs no network and runs no script.
std::string ToHtml(const SavedReport& report);

/// What Compare found.
///
/// @code
/// const sg::Comparison change = sg::Compare({"old", old_json}, {"new", new_json});
/// if (change.regressed) std::cerr << change.text;
/// @endcode
///
/// It throws nothing.
struct Comparison {
  bool regressed = false;  ///< Whether any row is "slower", or a shape can no longer be run.
  std::string text;        ///< The table that `stepgraph compare` prints.
};

/// For each shape that both reports have, rates its medians, mean, tail and drift as "faster",
/// "slower", "same" or "unsure", and likewise the run's totals. Throws if they share no shape.
Comparison Compare(const SavedReport& before, const SavedReport& after);

}  // namespace stepgraph

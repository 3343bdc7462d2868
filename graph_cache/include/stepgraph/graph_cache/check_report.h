#pragma once

/// @file
/// The outcome of the replay check.

#include <cstdint>
#include <string>
#include <vector>

namespace stepgraph {

/// What the replay check found.
///
/// @code
/// const sg::CheckReport report = step.Check(parameters.state(), 20, [&](int) { step.Run(); });
/// if (!report.ok()) std::cerr << report.ToString();
/// @endcode
///
/// It throws nothing.
struct CheckReport {
  /// How replays compared with eager steps.
  enum class Outcome : std::uint8_t {
    kEqual,         ///< Bit for bit, or within the noise of the `nondeterministic` buffers.
    kDiffers,       ///< A replay departs from eager execution.
    kUnrepeatable,  ///< Eager runs differ by more than rounding: a race, or unregistered state.
    /// Nothing is proved: no graph was replayed, or there was only NaN or nothing to compare.
    kNotReplayed,
  };

  Outcome outcome = Outcome::kEqual;  ///< Of all steps together.
  int steps = 0;                      ///< How many were checked. If one differs, it is the last.
  int replayed_steps = 0;             ///< Those that replayed a graph recorded in an earlier step.
  std::string buffer;                 ///< The name of the first that differs.
  std::string difference;             ///< Its first differing element, with both values.
  std::string cause;                  ///< Why, with the remedy.
  std::vector<std::string> compared;  ///< The names of all buffers and outputs that were compared.
  /// Buffers whose rounding varies between eager runs, as sums made with atomics do.
  std::vector<std::string> nondeterministic;
  /// The steps, from 1, whose results were mostly NaN or infinite, and so prove nothing.
  std::vector<int> not_finite_steps;
  bool updated = false;  ///< The cache is in Mode::kUpdate, so this says nothing of a true replay.

  /// Whether replays were shown to equal eager steps.
  bool ok() const { return outcome == Outcome::kEqual; }
  /// All of this in words, ending with a newline.
  std::string ToString() const;
};

}  // namespace stepgraph

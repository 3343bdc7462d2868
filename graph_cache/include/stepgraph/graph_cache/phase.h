#pragma once

/// @file
/// The parts into which a step's time is divided.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace stepgraph {

/// Where a step's time goes, and by whose clock. docs/timing.md has the rules.
///
/// @code
/// const double executing_us = cache.Drain().totals().us[sg::Phase::kExecute];
/// @endcode
enum class Phase : std::uint8_t {
  /// Host: the body on a key's first call.
  kWarmup,
  /// Host: the sum of the next three.
  kCapture,
  /// Host: recording the body, and inspecting its nodes.
  kRecord,
  /// Host: making the graph ready to launch.
  kInstantiate,
  /// Host: moving it to the device.
  kUpload,
  /// Host: recording again, and comparing.
  kAudit,
  /// Host: blocked in Run by the limit on steps in flight.
  kWait,
  /// Host: staging inputs and scalars.
  kFeed,
  /// Host: the lookup and the launch. In an eager step, the body.
  kDispatch,
  /// Host: the rest of Run.
  kOther,
  /// Host: blocked on this step's Result.
  kSync,
  /// Host: your own code since the previous Run.
  kLoop,
  /// Both clocks: from the launch to the start on the device.
  kQueue,
  /// Device: from the step's start to its end.
  kExecute,
  /// Device: from the previous step's end to this one's start.
  kIdle,
  /// Host: under Mode::kUpdate, recording the body again and patching its graph.
  kUpdate,
};
/// Every phase, in order, for loops.
inline constexpr auto kPhases = [] {
  std::array<Phase, static_cast<std::size_t>(Phase::kUpdate) + 1> all{};
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = static_cast<Phase>(i);
  return all;
}();

/// The word that reports use, such as "dispatch".
std::string_view Name(Phase phase);

/// One T for each Phase.
///
/// @code
/// const sg::ByPhase<double>& us = cache.Drain().totals().us;
/// for (const sg::Phase phase : sg::kPhases) std::cout << Name(phase) << ' ' << us[phase] << '\n';
/// @endcode
///
/// It throws nothing.
template <typename T>
class ByPhase {
 public:
  /// The value of a phase.
  T& operator[](Phase phase) { return values_[static_cast<std::size_t>(phase)]; }
  /// Likewise.
  const T& operator[](Phase phase) const { return values_[static_cast<std::size_t>(phase)]; }

 private:
  std::array<T, kPhases.size()> values_{};
};

}  // namespace stepgraph

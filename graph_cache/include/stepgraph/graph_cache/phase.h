#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace stepgraph {

// Where a step's time goes. docs/timing.md defines each.
enum class Phase : std::uint8_t {
  // On the host, when a key is new. Capture is the sum of the next three.
  kWarmup,
  kCapture,
  kRecord,
  kInstantiate,
  kUpload,
  kAudit,
  // On the host, inside Run.
  kWait,
  kFeed,
  kDispatch,
  kOther,
  // On the host, outside Run: blocked on this step's Result, and the caller's own work before it.
  kSync,
  kLoop,
  // From launch to start, from start to end, and from the previous end to this start.
  kQueue,
  kExecute,
  kIdle,
  // On the host, inside Run, under Mode::kUpdate: recording the body again and patching its graph.
  kUpdate,
};
inline constexpr auto kPhases = [] {
  std::array<Phase, static_cast<std::size_t>(Phase::kUpdate) + 1> all{};
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = static_cast<Phase>(i);
  return all;
}();

std::string_view Name(Phase phase);

template <typename T>
class ByPhase {
 public:
  T& operator[](Phase phase) { return values_[static_cast<std::size_t>(phase)]; }
  const T& operator[](Phase phase) const { return values_[static_cast<std::size_t>(phase)]; }

 private:
  std::array<T, kPhases.size()> values_{};
};

}  // namespace stepgraph

#include "audit_schedule.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <limits>
#include <vector>

namespace stepgraph::internal {
namespace {

// The cycles that loops are likely to have. An earlier one takes precedence.
constexpr std::array<std::uint64_t, 10> kPeriods = {10, 4, 3, 8, 7, 12, 16, 11, 9, 13};
constexpr std::uint64_t kMaxCandidates = 256;
constexpr std::uint64_t kLastScheduledCall = std::uint64_t{1} << 48;

std::vector<std::uint64_t> MakeAuditSchedule(std::uint64_t first_audit) {
  // For each period, how many audits have fallen on each place of its cycle.
  std::array<std::array<int, std::ranges::max(kPeriods)>, kPeriods.size()> seen{};
  const auto times_seen = [&](std::uint64_t call) {
    std::array<int, kPeriods.size()> times{};
    for (std::size_t i = 0; i < kPeriods.size(); ++i) times[i] = seen[i][call % kPeriods[i]];
    return times;
  };
  std::vector<std::uint64_t> schedule;
  for (std::uint64_t call = first_audit; call < kLastScheduledCall;) {
    schedule.push_back(call);
    for (std::size_t i = 0; i < kPeriods.size(); ++i) ++seen[i][call % kPeriods[i]];
    const std::uint64_t first = call + 1 + call / 3;
    const std::uint64_t last = std::min(call + 1 + 2 * call / 3, first + kMaxCandidates - 1);
    call = first;
    for (std::uint64_t candidate = first + 1; candidate <= last; ++candidate) {
      if (times_seen(candidate) < times_seen(call)) call = candidate;
    }
  }
  schedule.push_back(std::numeric_limits<std::uint64_t>::max());
  return schedule;
}

}  // namespace

std::uint64_t NextRecurringAudit(AuditOrder order, std::uint64_t call) {
  // They are never destroyed, as a static object's destructor may still run steps.
  static const auto* const early = new std::vector(MakeAuditSchedule(1));
  static const auto* const late = new std::vector(MakeAuditSchedule(30));
  return *std::ranges::upper_bound(order == AuditOrder::kAfterCapture ? *early : *late, call);
}

}  // namespace stepgraph::internal

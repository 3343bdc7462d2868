#include "updates.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <vector>

#include "causes.h"
#include "stepgraph/internal/text.h"

namespace stepgraph::internal {
namespace {

std::string WhatAReplayWouldSave(const KeyStats& stats) {
  const Distribution& update = stats.graph.us[Phase::kUpdate];
  const std::string host =
      absl::StrFormat("A true replay would save the host %s a step", DurationText(update.median()));
  const double wall_us = stats.details.wall.total();
  const double waited_us = stats.details.wall[Cause::kUpdating];
  if (wall_us == 0) return host + ".";
  if (waited_us == 0) return host + ", but no wall time, as the device never waited for an update.";
  return absl::StrFormat(
      "%s, and up to %s of wall time (%s), in which the device waited for updates.", host,
      DurationText(waited_us), Percent(waited_us, wall_us));
}

std::string WhatStandsInTheWay(const KeyStats& stats) {
  const UpdateNeeds& needs = stats.details.update;
  std::vector<std::string> changes;
  changes.reserve(needs.changes.size() + 1);
  for (const auto& [place, text] : needs.changes) changes.push_back(text);
  if (stats.details.waits_for_host_memory) {
    changes.emplace_back(
        "its use of the host's memory, which a replay's body would not fill, and "
        "which must not change while a replay is in flight");
  }
  const std::string compared = "Arguments were compared in " + Counted(needs.compared, "update");
  if (!changes.empty()) {
    return absl::StrFormat("In its way: %s. %s.", absl::StrJoin(changes, "; "), compared);
  }
  return compared + (needs.compared > 0 ? ", and none had changed, so try graph mode." : ".");
}

}  // namespace

std::string DescribeUpdates(const KeyStats& stats) {
  const std::uint64_t updates = stats.graph.us[Phase::kUpdate].count();
  if (updates == 0 && stats.details.waits_for_host_memory) {
    return absl::StrFormat(
        "Each launch of {%s} is waited for, as it uses the host's memory. Move those copies out "
        "of the body.",
        stats.key);
  }
  if (updates == 0) return "";
  return absl::StrFormat("The graph of {%s} had %s. %s %s", stats.key, Counted(updates, "update"),
                         WhatAReplayWouldSave(stats), WhatStandsInTheWay(stats));
}

}  // namespace stepgraph::internal

#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "bindings.h"
#include "stepgraph/internal/requested_reports.h"
#include "stepgraph/internal/step_life.h"

namespace stepgraph::python {

using Settings = std::map<std::string, std::string>;

// The steady clock, with the events of `gpu`, a _core.GpuTimeline. If that is None, it has none.
std::unique_ptr<internal::Timeline> MakeTimeline(const nb::object& gpu);
DeviceInfo DeviceOf(const nb::object& gpu);

// The life of a step whose device work Python does, with the key of the call under way. Python
// gets it as _core.Cache, whose methods _core.pyi describes.
struct Cache {
  // `gpu` is the Python side of the Timeline, or None for steps that are timed from the host.
  Cache(const nb::object& gpu, const Options& given);
  const Ledger& ledger() const { return life.writer.ledger(); }
  // Adds to the settings that reports give.
  void Describe(const Settings& settings);
  void KeepSteps(bool keep);

  // For Python's `warnings`. A filter may make them raise, so they wait until the call has ended.
  std::vector<std::string> warnings;
  std::set<const nb::object*> graphs;  // Those that the policy holds, for the garbage collector.
  Options options;
  std::unique_ptr<internal::Timeline> timeline;
  internal::StepLife life;
  std::unique_ptr<internal::RequestedReports> reports =
      internal::RequestedReports::FromEnvironment();
  // After KeepSteps, until Python takes them. Its callback runs between calls, where it may raise.
  std::deque<StepRecord> finished;

  internal::Policy::Entry* entry = nullptr;  // Null where no policy is asked.
  internal::LedgerWriter::Account account;
  std::int64_t batch = 0;
  bool in_call = false;  // Of a step that the host times. The GIL guards it.
};

}  // namespace stepgraph::python

#pragma once

#include <utility>
#include <vector>

#include "capture/compiled.h"

namespace stepgraph::internal {

// Waits for a step whose graph uses host memory that the program may be about to change.
//
// An eager copy has done with pageable memory when it returns, and loops rely on that. So a graph
// with such a copy is waited for at once. In update mode the next body may also refill the pinned
// memory that the step reads. The waits lie between steps, and so count as the step's sync.
class HostWaits {
 public:
  HostWaits(const Options& options, StepTimer& timer)
      : timer_(timer), updates_(options.mode == Mode::kUpdate) {}

  void BeforeStep() {
    if (std::exchange(wait_before_next_, false)) timer_.AwaitLatest();
  }

  // `launched` is null after an eager step.
  void AfterStep(StepMode mode, const Compiled* launched, KeyStats& stats) {
    if (launched != nullptr && launched->copies_pageable) {
      stats.details.waits_for_host_memory = true;
      timer_.AwaitLatest();
    } else if (updates_ && launched != nullptr) {
      // A callback before every read may itself be waiting for what this thread does next.
      const std::vector<HostSource>& sources = launched->host_sources;
      wait_before_next_ = !sources.empty() && !sources.front().after_callback;
      stats.details.waits_for_host_memory |= wait_before_next_;
    } else if (updates_) {
      // What an eager step reads is known only from its key's graphs.
      wait_before_next_ = mode == StepMode::kWarmup || stats.details.waits_for_host_memory;
    }
  }

 private:
  StepTimer& timer_;
  bool updates_;
  bool wait_before_next_ = false;
};

}  // namespace stepgraph::internal

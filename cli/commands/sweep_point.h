#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "stepgraph/engine/memory.h"
#include "stepgraph/internal/cli/trainer.h"
#include "stepgraph/internal/sweep.h"

namespace stepgraph::cli {

// Measures one value of a sweep, a round at a time, always on the same batch.
class PointRunner {
 public:
  PointRunner(const Flags& flags, SweepPoint& point);

  void Round();
  // Whether more rounds would add little.
  bool settled() const;
  // Puts the statistics of all rounds into the point.
  void Finish();

  SweepPoint& point() const { return point_; }
  const Trainer& trainer() const { return trainer_; }

 private:
  void TimeCapture();
  void TimeBurst(Step& step, const std::string& prefix);
  void TimeWithoutLaunchGaps(Step& step, const std::string& prefix);
  void Add(const std::string& name, double microseconds) {
    point_.rounds[name].push_back(microseconds);
  }
  double Now() const;

  SweepPoint& point_;
  bool cold_cache_;
  std::int64_t batch_;
  Trainer trainer_;
  Step eager_;
  Step blocker_;
  double block_us_ = 0;
  DeviceBuffer flush_;
  Distribution first_warmup_;
  std::vector<StepRecord> records_;  // Since they were last cleared.
  double burst_us_;
  int burst_steps_;
};

}  // namespace stepgraph::cli

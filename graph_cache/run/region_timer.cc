#include "region_timer.h"

#include <absl/cleanup/cleanup.h>

#include <utility>

#include "stepgraph/graph_cache/region.h"
#include "stepgraph/internal/profiling.h"

namespace stepgraph {
namespace {

thread_local internal::RegionTimer* current = nullptr;

}  // namespace

void Region(const Stream& stream, const std::string& name, FunctionRef<void()> part) {
  const internal::ProfilerRange range(name.c_str());
  const internal::QueuedRange queued(stream.impl(), name.c_str());
  internal::RegionTimer* timer = current;
  const std::size_t region = timer != nullptr ? timer->Begin(stream, name) : 0;
  part();
  if (timer != nullptr) timer->End(stream, region);
}

namespace internal {

RegionTimer::RegionTimer(const Stream& stream, std::size_t slots)
    : stream_(stream), stamps_(stream.device()), pinned_(stream.device(), slots) {
  slots_.reserve(slots);
  for (std::size_t i = 0; i < slots; ++i) slots_.push_back({Event(stream.device())});
}

SharedOutputs RegionTimer::TimedCall::Body() {
  timer_.regions_.clear();
  timer_.stamp_count_ = timer_.depth_ = 0;
  const absl::Cleanup restore = [outer = std::exchange(current, &timer_)] { current = outer; };
  const SharedOutputs declared = call_.Body();
  Outputs outputs = declared ? *declared : Outputs();
  outputs.regions = std::move(timer_.regions_);
  outputs.stamps = timer_.stamp_count_;
  return std::make_shared<const Outputs>(std::move(outputs));
}

const Event* RegionTimer::TimedCall::Fetch(std::size_t slot, const SharedOutputs& outputs) {
  Slot& mine = timer_.slots_[slot];
  const std::size_t bytes = outputs->stamps * sizeof(std::int64_t);
  std::byte* pinned = timer_.pinned_.Get(slot, bytes);
  timer_.stream_.CopyToHost(pinned, timer_.stamps_.Ensure(bytes), bytes);
  mine.outputs = outputs;
  mine.stamps = reinterpret_cast<const std::int64_t*>(pinned);
  if (const Event* later = call_.Fetch(slot, outputs)) return later;
  timer_.stream_.Record(mine.copied);
  return &mine.copied;
}

std::vector<RegionTime> RegionTimer::Read(std::size_t slot) const {
  const Slot& mine = slots_[slot];
  const auto between = [&](std::size_t from, std::size_t to) {
    return static_cast<double>(mine.stamps[to] - mine.stamps[from]) / 1e3;
  };
  std::vector<RegionTime> times;
  for (const auto& [name, begin, end, depth] : mine.outputs->regions) {
    times.push_back({name, between(0, begin), between(begin, end), depth});
  }
  return times;
}

std::size_t RegionTimer::Begin(const Stream& stream, const std::string& name) {
  const std::size_t stamp = Stamp(stream);
  regions_.push_back({name, stamp, stamp, depth_++});
  return regions_.size() - 1;
}

void RegionTimer::End(const Stream& stream, std::size_t region) {
  --depth_;
  regions_[region].end = Stamp(stream);
}

std::size_t RegionTimer::Stamp(const Stream& stream) {
  auto* stamps =
      reinterpret_cast<std::int64_t*>(stamps_.Ensure((stamp_count_ + 1) * sizeof(std::int64_t)));
  stream.impl().Stamp(stamps + stamp_count_);
  return stamp_count_++;
}

}  // namespace internal
}  // namespace stepgraph

// What null_device.py calls, to set the device up and to see what it was asked to do.

#include <cstdlib>
#include <deque>
#include <sstream>
#include <utility>
#include <variant>

#include "cuda_sim/rules/memory.h"
#include "null.h"

using namespace cuda_sim;

namespace {

constexpr const char* kMarker = "marker";

[[gnu::constructor]] void Start() {
  Configure({.memory_bytes = std::size_t{80'000} << 20, .driver_version = 13020, .hostile = false});
  TheMachine().reads_zeros = true;
}

std::deque<std::int64_t>& ReachedMarkers() {
  static auto* const markers = new std::deque<std::int64_t>;
  return *markers;
}

// A node's name, and then the addresses that it uses, with tabs between.
void Describe(const Work& work, std::ostream& out) {
  if (const auto* launch = std::get_if<std::shared_ptr<KernelLaunch>>(&work.description)) {
    const CUfunc_st& function = (*launch)->function;
    out << function.symbol;
    for (std::size_t i = 0; i < function.parameters.size(); ++i) {
      if (!function.parameters[i].is_pointer) continue;
      out << '\t' << *static_cast<void* const*>((*launch)->arguments[i]);
    }
  } else if (const auto* copy = std::get_if<cudaMemcpy3DParms>(&work.description)) {
    out << "copy\t" << copy->dstPtr.ptr << '\t' << copy->srcPtr.ptr;
  } else if (const auto* fill = std::get_if<cudaMemsetParams>(&work.description)) {
    out << "fill\t" << fill->dst;
  } else {
    out << "other";
  }
  out << '\n';
}

}  // namespace

extern "C" {

std::int64_t NullCalls(const char* function) { return CallCounts()[function]; }

void NullSetMemory(std::size_t bytes) {
  const CallScope scope;
  TheMachine().options.memory_bytes = bytes;
}

void NullKeepValues(bool keep) {
  const CallScope scope;
  TheMachine().reads_zeros = !keep;
}

// The most that was allocated since the last call.
std::size_t NullTakePeak() {
  const CallScope scope;
  return std::exchange(TheMemory().peak_bytes, TheMemory().device_bytes());
}

// A line for each node of the graph that was launched last, if it still exists.
const char* NullLastGraph() {
  const CallScope scope;
  std::ostringstream lines;
  if (const auto graph = TheMachine().last_launched.lock()) {
    for (const CUgraphNode_st& node : graph->nodes) Describe(node.work, lines);
  }
  static auto* const text = new std::string;
  return (*text = lines.str()).c_str();
}

// Queues a kernel that notes its number when it runs. Python computes an op's values then.
cudaError_t NullMark(cudaStream_t stream, std::int64_t number, const void* const* addresses,
                     std::size_t count) {
  return DriverCall(kMarker, [&] {
    SubmitEmptyKernel(stream, kMarker, std::vector<const void*>(addresses, addresses + count),
                      [number] { ReachedMarkers().push_back(number); });
  });
}

// The number of the next marker that has run, or -1.
std::int64_t NullNextMarker() {
  const CallScope scope;
  if (ReachedMarkers().empty()) return -1;
  const std::int64_t number = ReachedMarkers().front();
  ReachedMarkers().pop_front();
  return number;
}
}

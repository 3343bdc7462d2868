#include "stepgraph/internal/profiling.h"

#include <absl/strings/numbers.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>

#include "stepgraph/internal/backend.h"
#include "stepgraph/internal/require.h"

#if STEPGRAPH_WITH_CUDA
#include <nvtx3/nvToolsExt.h>  // Headers alone: it needs no CUDA library.
#endif

namespace stepgraph::internal {

StepRange ParseStepRange(std::string_view what, std::string_view text) {
  const auto read = [](std::string_view part, std::uint64_t& value) {
    return part.empty() || absl::SimpleAtoi(std::string(part), &value);
  };
  const std::size_t colon = text.find(':');
  StepRange range;
  const bool valid = colon != std::string_view::npos && read(text.substr(0, colon), range.first) &&
                     read(text.substr(colon + 1), range.last);
  Require(valid && range.first >= 1 && range.first <= range.last,
          "%s is \"%s\", and must be FIRST:LAST, counted from 1, as in 10:20", what, text);
  return range;
}

bool UnderProfiler() {
  constexpr std::array kSigns = {"NVTX_INJECTION64_PATH", "CUDA_INJECTION64_PATH",
                                 "NSYS_PROFILING_SESSION_ID", "NV_COMPUTE_PROFILER_PERFWORKS_DIR"};
  return std::ranges::any_of(kSigns, [](const char* name) { return std::getenv(name) != nullptr; });
}

#if STEPGRAPH_WITH_CUDA
namespace {

nvtxDomainHandle_t Domain() {
  static nvtxDomainHandle_t domain = nvtxDomainCreateA("stepgraph");
  return domain;
}

nvtxEventAttributes_t Attributes(const char* name, std::uint64_t number) {
  nvtxEventAttributes_t range{};
  range.version = NVTX_VERSION;
  range.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  range.messageType = NVTX_MESSAGE_TYPE_ASCII;
  range.message.ascii = name;
  if (number != 0) {
    range.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
    range.payload.ullValue = number;
  }
  return range;
}

}  // namespace

void PushRange(const char* name, std::uint64_t number) {
  const nvtxEventAttributes_t range = Attributes(name, number);
  nvtxDomainRangePushEx(Domain(), &range);
}

void PopRange() { nvtxDomainRangePop(Domain()); }

std::uint64_t StartWindowRange() {
  const nvtxEventAttributes_t range = Attributes(kWindowRange, 0);
  return nvtxDomainRangeStartEx(Domain(), &range);
}

void EndWindowRange(std::uint64_t range) { nvtxDomainRangeEnd(Domain(), range); }
#else
void PushRange(const char* /*name*/, std::uint64_t /*number*/) {}
void PopRange() {}
std::uint64_t StartWindowRange() { return 0; }
void EndWindowRange(std::uint64_t /*range*/) {}
#endif

QueuedRange::QueuedRange(StreamImpl& stream, const char* name, std::uint64_t number)
    : stream_(stream) {
  stream_.BeginRange(name, number);
}

QueuedRange::~QueuedRange() { stream_.EndRange(); }

}  // namespace stepgraph::internal

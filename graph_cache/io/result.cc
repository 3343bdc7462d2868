#include "stepgraph/graph_cache/result.h"

#include <absl/strings/str_join.h>

#include <cstring>

#include "result_ring.h"
#include "stepgraph/internal/capture_gate.h"
#include "stepgraph/internal/require.h"

namespace stepgraph {
namespace {

using Entry = internal::Outputs::Entry;

const Entry& Find(const std::vector<Entry>& entries, std::string_view name) {
  for (const Entry& entry : entries) {
    if (entry.name == name || (name.empty() && entries.size() == 1)) return entry;
  }
  const auto quoted = [](std::string* out, const Entry& entry) { *out += '"' + entry.name + '"'; };
  Reject("the step has no output \"%s\"; it has %s", name,
         entries.empty() ? "none" : absl::StrJoin(entries, ", ", quoted));
}

}  // namespace

internal::ResultState& Result::state() const {
  Require(state_ != nullptr, "this Result comes from no step");
  return *state_;
}

bool Result::ready() const {
  const internal::ResultState& result = state();
  return result.failure || result.pending == nullptr || result.pending->Done();
}

void Result::Wait(std::source_location where) const {
  internal::RequireMayWait("Result::Wait", where);
  state().Wait(where);
}

Shape Result::shape(std::string_view name) const {
  return state().UnpaddedShape(Find(state().outputs->entries, name));
}

ArrayView Result::View(std::string_view name, std::source_location where) const {
  internal::RequireMayWait("reading a Result", where);
  internal::ResultState& result = state();
  const Entry& entry = Find(result.outputs->entries, name);
  result.Wait(where);
  result.MoveToHeap();
  return {result.data + entry.offset, result.UnpaddedShape(entry), entry.dtype, Location::kHost};
}

void Result::Copy(std::string_view name, DType dtype, void* to, std::size_t count,
                  std::source_location where) const {
  internal::RequireMayWait("reading a Result", where);
  internal::ResultState& result = state();
  const Entry& entry = Find(result.outputs->entries, name);
  if (entry.dtype != dtype) {
    Reject("output \"%s\" is %s, and was read as %s", entry.name, Name(entry.dtype), Name(dtype));
  }
  if (const Shape unpadded = result.UnpaddedShape(entry);
      static_cast<std::size_t>(unpadded.elements()) != count) {
    Reject("output \"%s\" has shape %s: read it with Values", entry.name, unpadded.ToString());
  }
  result.Wait(where);
  if (count > 0) std::memcpy(to, result.data + entry.offset, count * SizeOf(dtype));
}

}  // namespace stepgraph

#pragma once

#include <absl/strings/str_format.h>

#include "stepgraph/engine/error.h"

namespace stepgraph {

template <typename... Args>
[[noreturn]] void Fail(ErrorCode code, const absl::FormatSpec<Args...>& format,
                       const Args&... args) {
  throw Error(code, absl::StrFormat(format, args...));
}

// Rejects a caller's mistake.
template <typename... Args>
[[noreturn]] void Reject(const absl::FormatSpec<Args...>& format, const Args&... args) {
  Fail(ErrorCode::kInvalidArgument, format, args...);
}

// The arguments are evaluated either way: on a hot path, test first and call Reject.
template <typename... Args>
void Require(bool condition, const absl::FormatSpec<Args...>& format, const Args&... args) {
  if (!condition) Reject(format, args...);
}

}  // namespace stepgraph

#pragma once

#include <cstddef>

#include "stepgraph/engine/dtype.h"

namespace stepgraph::internal {

constexpr bool IsFloating(DType dtype) { return dtype <= DType::kBFloat16; }

// Element `index` of a host array of any dtype and alignment. Integers beyond 2^53 are rounded.
double ElementAt(const void* data, DType dtype, std::size_t index);

}  // namespace stepgraph::internal

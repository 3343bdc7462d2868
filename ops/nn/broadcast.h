#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "stepgraph/ops/tensor.h"

namespace stepgraph {

// The sizes that both lists broadcast to.
std::vector<std::int64_t> CommonSizes(const char* op, std::span<const std::int64_t> a,
                                      std::span<const std::int64_t> b);

// Repeats x to fill `shape`, whose first axis is a batch padded to `bucket`, unless that is 0.
Tensor Expand(const char* op, const Tensor& x, const Shape& shape, std::int64_t bucket);

}  // namespace stepgraph

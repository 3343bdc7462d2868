#pragma once

#include "stepgraph/ops/parameters.h"

namespace stepgraph {

// Fills a float32 tensor.
void Draw(const Tensor& tensor, Init init, Random random);

}  // namespace stepgraph

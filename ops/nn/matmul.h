#pragma once

#include "stepgraph/ops/tensor.h"

namespace stepgraph {

// [..., m, k] by [..., k, n], or by the transpose of [..., n, k]. The leading axes are equal.
Tensor BatchedProduct(const Tensor& a, const Tensor& b, bool b_transposed);

}  // namespace stepgraph

#pragma once

/// @file
/// Dropout and random draws.
///
/// These draw from the Step's random position, so they work only inside a step. Each is one kernel.
/// An element's draw does not depend on the tensor's size, so padding changes nothing.

#include "stepgraph/ops/tensor.h"

namespace stepgraph {

/// Zeroes each element with the given probability, and scales up the rest. Leave it out to
/// evaluate.
Tensor Dropout(const Tensor& x, float probability);

/// Draws in [0, 1), of the shape of `like`.
Tensor UniformLike(const Tensor& like);
/// Draws with mean 0 and deviation 1, of the shape of `like`.
Tensor NormalLike(const Tensor& like);

}  // namespace stepgraph

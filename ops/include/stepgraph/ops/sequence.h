#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "stepgraph/ops/parameters.h"

namespace stepgraph {

// A table of rows, with PyTorch's name and initialisation.
struct Embedding {
  Embedding(Parameters& parameters, const std::string& name, std::int64_t count,
            std::int64_t width);
  explicit Embedding(Tensor weight) : weight(std::move(weight)) {}

  // Adds an axis to int32 or int64 indices. One that is out of range gives NaNs.
  Tensor operator()(const Tensor& indices) const;

  Tensor weight;  // [count, width]
};

// Over the last axis.
Tensor Softmax(const Tensor& x);
Tensor LogSoftmax(const Tensor& x);  // Finite also where Softmax rounds to 0.

// Scaled dot-product attention, in which a position sees itself and those before it. Each tensor is
// [batch, length, width], and `heads` divides the width. Its memory is linear in the length. A
// value that is not finite may spoil earlier positions too.
Tensor CausalAttention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                       std::int64_t heads);
// The same for [batch, length, 3 * width], as one Linear gives the three. It spares their copies.
Tensor CausalAttention(const Tensor& together, std::int64_t heads);

}  // namespace stepgraph

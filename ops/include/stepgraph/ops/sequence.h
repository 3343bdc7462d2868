#pragma once

/// @file
/// Embeddings, softmax and attention.

#include <cstdint>
#include <string>
#include <utility>

#include "stepgraph/ops/parameters.h"

namespace stepgraph {

/// A table of rows, with PyTorch's name and initialisation.
///
/// @code
/// const sg::Embedding words(parameters, "words", 256, 128);
/// const auto body = [&](sg::StepContext& c) { c.Output("vectors", words(c.Input("tokens"))); };
/// @endcode
///
/// @throws Error kInvalidArgument for indices of another dtype, and as Parameters::Add does.
struct Embedding {
  /// Adds `name.weight` to the parameters.
  Embedding(Parameters& parameters, const std::string& name, std::int64_t count,
            std::int64_t width);
  /// Over an existing table, as for tied weights.
  explicit Embedding(Tensor weight) : weight(std::move(weight)) {}

  /// Adds an axis to int32 or int64 indices. One that is out of range gives NaNs.
  Tensor operator()(const Tensor& indices) const;

  Tensor weight;  ///< [count, width]
};

/// Softmax over the last axis.
Tensor Softmax(const Tensor& x);
/// Its logarithm, which is finite also where Softmax rounds to 0.
Tensor LogSoftmax(const Tensor& x);

/// Scaled dot-product attention, in which a position sees itself and those before it. Each tensor
/// is [batch, length, width], and `heads` divides the width. Its memory is linear in the length. A
/// value that is not finite may spoil earlier positions too.
Tensor CausalAttention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                       std::int64_t heads);
/// The same for [batch, length, 3 * width], as one Linear gives the three. It spares their copies.
Tensor CausalAttention(const Tensor& together, std::int64_t heads);

}  // namespace stepgraph

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "stepgraph/engine/cpu_kernel.h"

namespace stepgraph::cuda {

// CUDA gives only the sizes of a kernel's parameters; a C++ kernel's mangled name has their types.
struct Signature {
  std::string name;                                               // "layers::Scale<float>"
  std::optional<std::vector<internal::ArgumentType>> parameters;  // Unknown for extern "C".
};

Signature ParseSignature(const char* symbol);

// A name of readable length. A checksum stands for what is cut, so that names stay distinct.
std::string Shortened(const std::string& name);

}  // namespace stepgraph::cuda

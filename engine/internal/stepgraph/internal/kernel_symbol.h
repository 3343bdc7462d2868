#pragma once

#include <optional>
#include <string>
#include <vector>

#include "stepgraph/engine/cpu_kernel.h"

namespace stepgraph::internal {

// CUDA gives only the sizes of a kernel's parameters; a C++ kernel's mangled name has their types.
struct KernelSymbol {
  std::string name;                                     // "layers::Scale<float>"
  std::optional<std::vector<ArgumentType>> parameters;  // Unknown for extern "C".
};

KernelSymbol ParseKernelSymbol(const char* symbol);

// A name of readable length. A checksum stands for what is cut, so that names stay distinct.
std::string ShortKernelName(const std::string& name);

}  // namespace stepgraph::internal

#pragma once

#include <string>

namespace cuda_sim {

// The mangled name of a function in this program, which is what nvcc would call the kernel.
std::string SymbolOf(const void* function);

}  // namespace cuda_sim

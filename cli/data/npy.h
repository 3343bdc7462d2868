#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "stepgraph/engine/function_ref.h"
#include "stepgraph/internal/cli/source.h"

namespace stepgraph::cli {

// Reads a .npy file of `size` bytes, which take `stored` on disk. `read` gives the next ones, or
// throws.
Array ReadNpy(const std::string& name, std::uint64_t size, std::uint64_t stored,
              FunctionRef<void(void*, std::size_t)> read);

}  // namespace stepgraph::cli

#pragma once

#include <vector_types.h>

#include <functional>
#include <optional>

namespace cuda_sim {

// Runs `thread` once for each thread of the grid, on fibers, blocks and threads in random order.
// Returns the virtual time that the kernel spent watching the clock, if it did.
std::optional<double> RunGrid(dim3 grid, dim3 block, std::size_t dynamic_shared_bytes,
                              const std::function<void()>& thread);

}  // namespace cuda_sim

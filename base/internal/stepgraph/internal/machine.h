#pragma once

#include <cstddef>
#include <string>

namespace stepgraph::internal {

std::size_t PhysicalMemoryBytes();

// The tightest bound on this process's memory, for a message: "ulimit -v allows 4.29 GB".
std::string MemoryLimitText();

}  // namespace stepgraph::internal

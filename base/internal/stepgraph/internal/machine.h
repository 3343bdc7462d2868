#pragma once

#include <unistd.h>

#include <cstddef>

namespace stepgraph::internal {

inline std::size_t PhysicalMemoryBytes() {
  return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

}  // namespace stepgraph::internal

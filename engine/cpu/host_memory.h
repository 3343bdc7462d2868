#pragma once

#include <cstddef>
#include <memory>

#include "stepgraph/internal/backend.h"

// The CPU's "device" and "pinned" memory are both ordinary memory.
namespace stepgraph::cpu {

void* AllocateMemory(std::size_t bytes);  // For std::free.
std::unique_ptr<internal::AddressRange> ReserveAddresses();

}  // namespace stepgraph::cpu

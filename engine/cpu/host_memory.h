#pragma once

#include <cstddef>
#include <memory>

#include "stepgraph/internal/backend.h"

// The CPU's "device" and "pinned" memory are both ordinary memory.
namespace stepgraph::cpu {

void* AllocateMemory(std::size_t bytes);  // Free it with std::free.
std::unique_ptr<internal::AddressRange> ReserveAddresses();

}  // namespace stepgraph::cpu

#pragma once

// Threads are switched only at barriers and shuffles, so these need no lock. The order of the
// threads is random, so sums of floats still vary.

#include <algorithm>
#include <type_traits>
#include <utility>

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.

// `old` is what the address held, which is also returned.
#define CUDA_SIM_ATOMIC_IN_SCOPE(name, next)              \
  template <typename T>                                   \
  T name(T* address, std::type_identity_t<T> value) {     \
    [[maybe_unused]] const T old = *address;              \
    return std::exchange(*address, static_cast<T>(next)); \
  }
#define CUDA_SIM_ATOMIC(name, next)            \
  CUDA_SIM_ATOMIC_IN_SCOPE(name, next)         \
  CUDA_SIM_ATOMIC_IN_SCOPE(name##_block, next) \
  CUDA_SIM_ATOMIC_IN_SCOPE(name##_system, next)

CUDA_SIM_ATOMIC(atomicAdd, (old + value))
CUDA_SIM_ATOMIC(atomicSub, (old - value))
CUDA_SIM_ATOMIC(atomicExch, value)
CUDA_SIM_ATOMIC(atomicMin, std::min(old, value))
CUDA_SIM_ATOMIC(atomicMax, std::max(old, value))
CUDA_SIM_ATOMIC(atomicAnd, (old & value))
CUDA_SIM_ATOMIC(atomicOr, (old | value))
CUDA_SIM_ATOMIC(atomicXor, (old ^ value))
CUDA_SIM_ATOMIC(atomicInc, (old >= value ? 0 : old + 1))
CUDA_SIM_ATOMIC(atomicDec, (old == 0 || old > value ? value : old - 1))

#undef CUDA_SIM_ATOMIC
#undef CUDA_SIM_ATOMIC_IN_SCOPE

template <typename T>
T atomicCAS(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return std::exchange(*address, *address == expected ? value : *address);
}

// NOLINTEND(readability-identifier-naming)

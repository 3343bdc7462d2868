#pragma once

/// @file
/// Opening the CPU back end, and launching kernels on it.
///
/// The CPU back end: each stream is a worker thread, and capture records its queue.

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "stepgraph/engine/cpu_kernel.h"
#include "stepgraph/engine/device.h"
#include "stepgraph/engine/live.h"
#include "stepgraph/engine/stream.h"

namespace stepgraph::cpu {

/// The same device on every call, from any thread. It cannot fail.
Device Open();

/// Queues `kernel(args...)`, as <<<>>> does on CUDA: the arguments are copied now, and what they
/// point to is read when the kernel runs. `name` must be a string literal. If the kernel throws,
/// the stream runs nothing more, and waiting for it throws kDeviceLost.
template <typename... Params>
void Launch(const Stream& stream, const char* name, void (*kernel)(Params...),
            std::type_identity_t<Params>... args) {
  internal::Enqueue(stream, internal::CpuKernel::Bind(name, kernel, args...));
}

/// For kernels: the random bits of elements 4 * block to 4 * block + 3 (Philox4x32-10).
inline std::array<std::uint32_t, 4> RandomBits(Random random, std::uint64_t block) {
  const auto low = [](std::uint64_t value) { return static_cast<std::uint32_t>(value); };
  const auto high = [](std::uint64_t value) { return static_cast<std::uint32_t>(value >> 32); };
  const Random::Input input = random.ForBlock(block);
  std::array words = {low(input.counter_low), high(input.counter_low), low(input.counter_high),
                      high(input.counter_high)};
  for (std::uint32_t round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xD2511F53} * words[0];
    const std::uint64_t second = std::uint64_t{0xCD9E8D57} * words[2];
    words = {high(second) ^ words[1] ^ (low(input.key) + round * 0x9E3779B9), low(second),
             high(first) ^ words[3] ^ (high(input.key) + round * 0xBB67AE85), low(first)};
  }
  return words;
}

}  // namespace stepgraph::cpu

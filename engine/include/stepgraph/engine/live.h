#pragma once

/// @file
/// Kernel arguments for values that change from step to step.
///
/// A graph freezes its kernels' arguments. These handles are arguments that stay the same from step
/// to step, and point to device memory that does not. Pass them by value; read them only in
/// kernels.

#include <cstdint>

#ifdef __CUDACC__
#define STEPGRAPH_HOST_DEVICE __host__ __device__
#else
/// Marks a function that kernels may call, on either back end.
#define STEPGRAPH_HOST_DEVICE
#endif

namespace stepgraph {

/// The address of a value that may change between replays. It comes from a StagedScalar or a
/// StepContext.
///
/// @code
/// __global__ void Decay(float* weight, sg::LiveScalar rate) { *weight *= 1 - rate.Load(); }
/// @endcode
///
/// It throws nothing.
template <typename T>
class Live {
 public:
  /// Refers to device memory that outlives the graphs.
  explicit Live(const T* address) : address_(address) {}

  /// The value in this step. Call it only in a kernel.
  STEPGRAPH_HOST_DEVICE T Load() const { return *address_; }
  /// Where the value lies on the device.
  STEPGRAPH_HOST_DEVICE const T* address() const { return address_; }

 private:
  const T* address_;
};

/// A number that changes between steps, such as a learning rate.
using LiveScalar = Live<float>;
/// How many rows of the batch are real. The rest is padding up to a bucket.
using LiveRows = Live<std::int64_t>;

/// What a step's random numbers depend on. Save it to resume a run with the same draws.
///
/// @code
/// const sg::RandomPosition saved = step.random_position();
/// step.set_random_position(saved);
/// @endcode
///
/// It throws nothing.
struct RandomPosition {
  std::uint64_t seed = 0;  ///< At first, Options::seed.
  std::uint64_t step = 0;  ///< Advances by one with each step.
};

/// One op's random numbers: a pure function of (seed, step, op, element), and the same integers on
/// every back end. Read them with cpu::RandomBits or cuda::RandomBits.
///
/// @code
/// __global__ void Noise(float* out, sg::Random random) {
///   out[threadIdx.x] = sg::UnitInterval(sg::cuda::RandomBits(random, threadIdx.x).x);
/// }
/// @endcode
///
/// It throws nothing.
struct Random {
  const RandomPosition* position;  ///< In device memory.
  std::uint64_t op;                ///< Which of the step's draws this is. Below 2^24.

  /// The counter and the key of Philox4x32-10.
  struct Input {
    std::uint64_t counter_low;   ///< The block and the op.
    std::uint64_t counter_high;  ///< The step.
    std::uint64_t key;           ///< The seed.
  };
  /// The input for elements 4 * block to 4 * block + 3. `block` is below 2^40.
  STEPGRAPH_HOST_DEVICE Input ForBlock(std::uint64_t block) const {
    return {block | (op << 40), position->step, position->seed};
  }
};

/// Maps 32 random bits to [0, 1), exactly, so that all back ends agree.
STEPGRAPH_HOST_DEVICE inline float UnitInterval(std::uint32_t bits) {
  return static_cast<float>(bits >> 8) * 0x1p-24F;
}

}  // namespace stepgraph

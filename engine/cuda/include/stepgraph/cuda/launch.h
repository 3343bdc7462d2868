#pragma once

/// @file
/// Checked launches on a Stream, for kernels of your own.

#include <cuda_runtime.h>

#include <array>
#include <cstdint>
#include <type_traits>

#include "stepgraph/cuda/interop.h"

namespace stepgraph::internal {

template <typename... Params>
cudaError_t LaunchKernel(void (*kernel)(Params...), dim3 blocks, dim3 threads, void** arguments,
                         cudaStream_t stream) {
  if constexpr (requires { cudaLaunchKernel(kernel, blocks, threads, arguments, 0, stream); }) {
    return cudaLaunchKernel(kernel, blocks, threads, arguments, 0, stream);
  } else {  // CUDA 12.4 takes no pointer to a function.
    return cudaLaunchKernel(reinterpret_cast<const void*>(kernel), blocks, threads, arguments, 0,
                            stream);
  }
}

}  // namespace stepgraph::internal

namespace stepgraph::cuda {

/// Makes a device current on this thread, and restores the previous one if the process has used it.
///
/// @code
/// const sg::cuda::CurrentDevice current(stream);
/// Scale<<<4, 250, 0, sg::cuda::Native(stream)>>>(w, 0.5F);
/// @endcode
///
/// @throws Error kDevice if CUDA refuses the device.
class CurrentDevice {
 public:
  /// By CUDA's number for it.
  explicit CurrentDevice(int ordinal);
  /// The device of this stream.
  explicit CurrentDevice(const Stream& stream) : CurrentDevice(stream.device().info().ordinal) {}
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;
  /// Restores the previous device.
  ~CurrentDevice();

 private:
  int previous_ = -1;  // Negative if there is nothing to restore.
};

/// The size of a launch.
///
/// @code
/// sg::cuda::Launch(stream, Scale, sg::cuda::Grid::Covering(1000, 250), w, 0.5F);
/// @endcode
///
/// It throws nothing.
struct Grid {
  dim3 blocks;   ///< In the grid.
  dim3 threads;  ///< In each block.

  /// For a grid-stride loop over `items`: a thread each, up to a grid that fills any GPU.
  static Grid Covering(std::int64_t items, unsigned threads = 256) {
    constexpr std::int64_t kMaxBlocks = 4096;
    const std::int64_t blocks = items > 0 ? (items + threads - 1) / threads : 1;
    return {static_cast<unsigned>(blocks < kMaxBlocks ? blocks : kMaxBlocks), threads};
  }
};

/// Does `kernel<<<grid.blocks, grid.threads, 0, stream>>>(args...)` on the stream's device, and
/// throws if CUDA refuses it.
template <typename... Params>
void Launch(const Stream& stream, void (*kernel)(Params...), Grid grid,
            std::type_identity_t<Params>... args) {
  const CurrentDevice current(stream);
  std::array<void*, sizeof...(Params) + 1> arguments = {static_cast<void*>(&args)...};
  Check(internal::LaunchKernel(kernel, grid.blocks, grid.threads, arguments.data(), Native(stream)),
        "a kernel launch");
}

}  // namespace stepgraph::cuda

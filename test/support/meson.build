support_dep = declare_dependency(
  include_directories: '.',
  dependencies: [cli_headers_dep, core_internal_dep, ops_internal_dep, report_internal_dep, cuda_backend_headers_dep],
)
support_sources = files('testing.cc', 'thread_sanitizer.cc', 'toy.cc')
real_platform = files('real_platform.cc')
simulated_platform = files('simulated_platform.cc')

# The tests' own kernels, for a GPU and for the simulator.
toy_libs = []
nvtx_logger = []
if with_cuda
  toy_libs = [
    static_library('toy-kernels', 'toy_kernels.cu', dependencies: [support_dep, cuda_backend_dep]),
    static_library('per-thread', 'per_thread.cu', cuda_args: '--default-stream=per-thread', dependencies: [support_dep, cuda_backend_dep]),
  ]
  nvtx_logger += shared_module('nvtx-logger', 'nvtx_logger.cc', dependencies: cuda_headers_dep)
endif
if with_simulator
  toy_sim_libs = [
    static_library('toy-kernels-sim', simulate.process('toy_kernels.cu'), dependencies: [support_dep, sim_kernel_dep]),
    static_library(
      'per-thread-sim',
      simulate.process('per_thread.cu'),
      cpp_args: '-DCUDA_API_PER_THREAD_DEFAULT_STREAM',
      dependencies: [support_dep, sim_kernel_dep],
    ),
  ]
endif

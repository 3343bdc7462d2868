sim_inc = include_directories('include')
sim_rules_inc = include_directories('rules')

# One reading of CUDA's streams, events, captures, graphs and memory. It runs no kernel, and knows
# nothing of stepgraph. The simulator and the null device are both built on it.
sim_rules_lib = static_library(
  'cuda-rules',
  'rules/launch.cc',
  'rules/machine.cc',
  'rules/memory.cc',
  'rules/runtime_device.cc',
  'rules/runtime_graphs.cc',
  'rules/runtime_memory.cc',
  'rules/runtime_streams.cc',
  'rules/streams.cc',
  'rules/work.cc',
  include_directories: sim_inc,
  dependencies: cuda_headers_dep,
  pic: true,
)

sim_lib = static_library(
  'cuda-sim',
  'cublas.cc',
  'cublas_lt.cc',
  'driver.cc',
  'fiber.cc',
  'gemm.cc',
  'host_clock.cc',
  'kernels.cc',
  'per_thread_calls.cc',
  'rules/properties.cc',
  'symbols.cc',
  'threads.cc',
  objects: sim_rules_lib.extract_all_objects(recursive: false),
  include_directories: [sim_inc, sim_rules_inc, engine_cuda_private_inc],
  dependencies: cuda_headers_dep,
)

# Turns .cu files into sources for the host compiler, which then needs sim_kernel_dep.
simulate = generator(
  find_program('rewrite.py'),
  arguments: ['@INPUT@', '@OUTPUT@'],
  output: '@BASENAME@.sim.cc',
)
sim_kernel_dep = declare_dependency(
  include_directories: [sim_inc, engine_cuda_inc],
  compile_args: ['-Wno-unknown-pragmas', '-fno-strict-aliasing'],
  dependencies: [engine_dep, cuda_headers_dep],
)

engine_sim_lib = static_library(
  'engine-sim',
  simulate.process(engine_cuda_kernels),
  objects: engine_cuda_host.extract_all_objects(recursive: false),
  include_directories: engine_cuda_private_inc,
  dependencies: [sim_kernel_dep, internal_dep, dl_dep],
  link_with: sim_lib,
)
engine_sim_dep = declare_dependency(link_with: engine_sim_lib, dependencies: sim_kernel_dep)

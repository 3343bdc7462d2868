cuda_backend_headers_dep = declare_dependency(include_directories: 'include', dependencies: cuda_headers_dep)

# The simulator builds the kernels again with the host compiler, and links the same host code.
engine_kernels = files('kernels.cu')
engine_kernels_dep = declare_dependency(include_directories: '.', dependencies: cuda_backend_headers_dep)
engine_cuda_host = static_library(
  'engine-cuda-host',
  'address_range.cc',
  'callbacks.cc',
  'device.cc',
  'driver.cc',
  'errors.cc',
  'graphs/capture.cc',
  'graphs/capture_fault.cc',
  'graphs/graph.cc',
  'graphs/kernel_reader.cc',
  'graphs/nodes.cc',
  'stream.cc',
  dependencies: [internal_dep, cuda_backend_headers_dep],
)

engine_cuda_lib = library(
  'stepgraph-cuda',
  'host_clock.cc',
  engine_kernels,
  link_whole: engine_cuda_host,
  dependencies: [engine_dep, internal_dep, engine_kernels_dep, cudart_dep, dl_dep],
  install: true,
)
cuda_backend_dep = declare_dependency(
  link_with: engine_cuda_lib,
  include_directories: 'include',
  dependencies: [engine_dep, cudart_dep],
)

engine_inc = [include_directories('include'), base_inc]
internal_dep = declare_dependency(include_directories: [engine_inc, 'internal'], dependencies: base_internal_dep)

engine_lib = library(
  'stepgraph-engine',
  'arena.cc',
  'capture_gate.cc',
  'context.cc',
  'cpu/device.cc',
  'cpu/event.cc',
  'cpu/graph.cc',
  'cpu/host_memory.cc',
  'cpu/kernel_timer.cc',
  'cpu/process.cc',
  'cpu/queue.cc',
  'cpu/stream.cc',
  'device.cc',
  'event.cc',
  'graph.cc',
  'kernel_symbol.cc',
  'memory.cc',
  'owned_memory.cc',
  'profiling.cc',
  'ranks.cc',
  'reservation.cc',
  'shape.cc',
  'stream.cc',
  'stream_capture.cc',
  'stream_use.cc',
  link_whole: base_lib,
  cpp_pch: precompiled,
  dependencies: [internal_dep, threads_dep, dl_dep, with_cuda ? cuda_headers_dep : []],
  install: install_cpp,
)
engine_dep = declare_dependency(link_with: engine_lib, include_directories: engine_inc, dependencies: threads_dep)

# Both are empty in a build without CUDA.
cuda_backend_dep = declare_dependency()
cuda_backend_headers_dep = declare_dependency()
if with_cuda
  subdir('cuda')
endif

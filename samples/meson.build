host_samples = {
  'carried-state': files('carried_state.cc'),
  'data-parallel': files('data_parallel.cc'),
  'model': files('model.cc'),
  'own-workload': files('own_workload.cc'),
}
cuda_samples = {}
# These are C++17, and use nothing of ours but the C API.
c_api_samples = {}
if with_cuda
  cuda_samples = {
    'caching-allocator': files('caching_allocator.cu'),
    'own-kernels': files('own_kernels.cu'),
    'own-op': files('own_op.cu'),
    'port-after': files('port_default_stream/after.cu'),
    'port-before': files('port_default_stream/before.cu'),
    'solver': files('solver.cu'),
    'wrap-after': files('wrap_stream_loop/after.cu'),
    'wrap-before': files('wrap_stream_loop/before.cu'),
  }
  c_api_samples = {
    'adam-after': files('adam_and_clipping/after.cu'),
    'adam-before': files('adam_and_clipping/before.cu'),
    'thrust-loop': files('thrust_loop.cu'),
    'wrap-after-c': files('wrap_stream_loop/after_c.cu'),
  }
endif

samples = []
foreach name, source : host_samples
  samples += executable('sample-' + name, source, dependencies: cli_dep)
endforeach
foreach name, source : cuda_samples
  samples += executable(
    'sample-' + name,
    source,
    dependencies: [stepgraph_dep, ops_dep, dependency('cuda', modules: ['cudart', 'cublas'])],
    link_language: 'cpp',
  )
endforeach
foreach name, source : c_api_samples
  samples += executable(
    'sample-' + name,
    source,
    dependencies: [c_api_dep, dependency('cuda', modules: ['cudart', 'cublas'])],
    link_language: 'cpp',
    override_options: {'cuda_std': 'c++17'},
  )
endforeach
if with_cuda
  # It is for a GPU alone. Under any other compiler than nvcc, it takes the CPU back end.
  samples += executable('sample-tutorial', 'tutorial/train.cu', dependencies: [stepgraph_dep, cudart_dep], link_language: 'cpp')
endif

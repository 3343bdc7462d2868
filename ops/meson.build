ops_inc = include_directories('include')
ops_internal_dep = declare_dependency(include_directories: [ops_inc, 'internal'], dependencies: internal_dep)

# oneDNN's own CMake file asks for OpenCL, so it is found as a plain library.
ops_link_deps = [cpp.find_library('dnnl', has_headers: 'dnnl.h'), dependency('openmp', language: 'cpp')]

# The simulator builds the kernels again with the host compiler, and links the same host code.
ops_kernels = with_cuda ? files('cuda/kernels.cu') : []
ops_kernels_dep = declare_dependency(include_directories: '.', dependencies: ops_internal_dep)
ops_host = static_library(
  'ops-host',
  'cpu/attention.cc',
  'cpu/convolution.cc',
  'cpu/embedding.cc',
  'cpu/gemm.cc',
  'cpu/onednn_convolution.cc',
  'cpu/product.cc',
  'cpu/random.cc',
  'cpu/softmax.cc',
  'cpu/thread_pool.cc',
  'cpu/transpose.cc',
  'cpu/vectorised.cc',
  'cpu/winograd_convolution.cc',
  'nn/attention.cc',
  'nn/bias_relu.cc',
  'nn/broadcasting.cc',
  'nn/cast.cc',
  'nn/convolution.cc',
  'nn/elementwise.cc',
  'nn/gemm.cc',
  'nn/launch_shape.cc',
  'nn/layout.cc',
  'nn/linear.cc',
  'nn/loss.cc',
  'nn/matmul.cc',
  'nn/norm.cc',
  'nn/optimizer.cc',
  'nn/pooling.cc',
  'nn/random.cc',
  'nn/recurrent.cc',
  'nn/reduce.cc',
  'nn/selection.cc',
  'nn/sequence.cc',
  'nn/spin.cc',
  'tensors/autodiff.cc',
  'tensors/gradient_store.cc',
  'tensors/parameters.cc',
  'tensors/safetensors.cc',
  'tensors/tensor.cc',
  with_cuda ? 'cuda/cublaslt_gemm.cc' : [],
  cpp_args: cpp.get_supported_arguments(
    # Without these two, loops with a square root or a comparison are not vectorised.
    '-fno-math-errno',
    '-fno-trapping-math',
    # GCC would copy a short row with `rep movs`, which takes longer to start than the loop to end.
    '-fno-tree-loop-distribute-patterns',
    # It would also turn loads into masked ones, which some processors' prefetchers do not see.
    '-fno-tree-sink',
    # With AVX2 it would copy a pack in halves of a vector, and the load that follows would stall.
    '-mmove-max=512',
    # A pack of several vectors stays in registers only if the loops over it are unrolled.
    '-fpeel-loops',
    # Clang's flatten goes only one call deep, which would leave the inner loops to SSE.
    '-mllvm=-inline-threshold=10000',
    # Conditions are joined with & and | so that loops have no branches.
    '-Wno-bitwise-instead-of-logical',
    # Clang warns of each loop that it leaves scalar, such as one that calls logf.
    '-Wno-pass-failed',
    '-Wno-psabi',
  ),
  cpp_pch: precompiled,
  dependencies: [ops_internal_dep, json_dep, ops_link_deps, cuda_backend_headers_dep],
)

ops_lib = library(
  'stepgraph-ops',
  ops_kernels,
  link_whole: ops_host,
  cuda_args: '-Xptxas=--warn-on-spills,--warn-on-local-memory-usage' + (get_option('werror') ? ',--warning-as-error' : ''),
  dependencies: [engine_dep, ops_kernels_dep, ops_link_deps, cuda_backend_dep, with_cuda ? cublas_dep : []],
  install: true,
)
ops_dep = declare_dependency(link_with: ops_lib, include_directories: ops_inc, dependencies: engine_dep)

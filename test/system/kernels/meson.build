# The ops' kernels once more, with calls that count. Those take the place of a sanitizer's.
if cpp.get_id() == 'gcc' and get_option('b_sanitize') == 'none'
  counting_kernels = static_library(
    'counting-kernels',
    simulate.process(ops_kernels),
    cpp_args: ['-fsanitize=kernel-address', '--param=asan-instrumentation-with-call-threshold=0', '-fsanitize-coverage=trace-pc'],
    link_whole: ops_host,
    dependencies: [engine_sim_dep, ops_kernels_dep, ops_link_deps],
    override_options: {'optimization': '1'},
  )
  kernel_counts = executable(
    'kernel-counts',
    'counts.cc',
    '../../../bench/sized_ops.cc',
    include_directories: ['../../../bench', ops_inc],
    link_with: counting_kernels,
    dependencies: [engine_sim_dep, api_dep, internal_dep],
  )
  test(
    'kernels',
    python,
    args: [discover, meson.current_source_dir()],
    env: {'STEPGRAPH_KERNEL_COUNTS': kernel_counts.full_path(), 'NVCC': nvcc.cmd_array()[-1]},
    depends: kernel_counts,
    suite: 'simulator',
    timeout: 1200,
  )
endif

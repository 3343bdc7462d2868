benchmark_dep = dependency('benchmark', required: get_option('tests'), allow_fallback: true, include_type: 'system')
if benchmark_dep.found()
  bench_exe = executable(
    'stepgraph-bench',
    'core_bench.cc',
    'engine_bench.cc',
    'main.cc',
    'sized_ops.cc',
    'ops_bench.cc',
    'workload_bench.cc',
    with_cuda ? ['mapped_rings.cu', 'raw_cuda_bench.cc'] : [],
    link_whole: workloads_lib,
    link_language: 'cpp',
    dependencies: [benchmark_dep, cli_dep, cli_internal_dep, core_internal_dep],
  )
  # Only that each runs: a test never depends on a time.
  test('benchmarks', bench_exe, args: ['--benchmark_min_time=0', '--benchmark_filter=/1(/|$)|ledger|op/adam'], suite: 'host')
else
  warning('Google Benchmark was not found and could not be fetched, so there are no benchmarks')
endif

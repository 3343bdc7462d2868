fs = import('fs')
gtest_dep = dependency('gmock', required: get_option('tests'), allow_fallback: true, include_type: 'system', disabler: true)
python = find_program('python3', required: get_option('tests'), disabler: true)
discover = ['-B', '-m', 'unittest', 'discover', '--start-directory']
# Tests are many, and none is about speed.
quickly = {'optimization': '0'}

if not gtest_dep.found()
  warning('GoogleTest was not found and could not be fetched, so there are no unit tests and no simulator')
endif
with_simulator = with_cuda and gtest_dep.found()
if with_simulator
  subdir('devices')
endif
subdir('support')
unit_test_deps = [gtest_dep, support_dep, json_dep]

# These run on each back end: the CPU, the simulator, and a GPU if there is one.
portable_sources = files(
  'engine/arena_test.cc',
  'engine/kernel_timer_test.cc',
  'engine/stream_contract_test.cc',
  'graph_cache/audit_test.cc',
  'graph_cache/graph_cache_test.cc',
  'graph_cache/misuse_test.cc',
  'graph_cache/replay_check_test.cc',
  'graph_cache/step_test.cc',
  'graph_cache/update_test.cc',
  'ops/elementwise_cases.cc',
  'ops/image_cases.cc',
  'ops/layers_test.cc',
  'ops/layout_cases.cc',
  'ops/linear_cases.cc',
  'ops/loss_cases.cc',
  'ops/norm_cases.cc',
  'ops/numbers_test.cc',
  'ops/op_test.cc',
  'ops/recurrent_cases.cc',
  'ops/sequence_cases.cc',
  'ops/training_test.cc',
)
host_sources = files(
  'engine/cpu_stream_test.cc',
  'engine/kernel_symbol_test.cc',
  'engine/values_test.cc',
  'graph_cache/policy_test.cc',
  'graph_cache/rank_agreement_test.cc',
  'ops/safetensors_test.cc',
  'ops/thread_pool_test.cc',
  'report/analysis_test.cc',
  'report/compare_test.cc',
  'report/report_test.cc',
)
vendor_dep = []
if with_cuda
  portable_sources += files(
    'graph_cache/cuda/recovery_test.cc',
    'graph_cache/cuda/vendor_test.cc',
    'graph_cache/cuda/wrapping_test.cc',
  )
  host_sources += files('engine/curand_test.cc')
  vendor_dep = dependency('cuda', modules: ['cudart', 'cublas', 'curand'], include_type: 'system')
endif
portable_tests = static_library(
  'portable-tests',
  portable_sources,
  support_sources,
  cpp_args: '-fopenmp-simd',
  dependencies: unit_test_deps,
  override_options: quickly,
)
unit_tests = executable(
  'unit-tests',
  host_sources,
  real_platform,
  link_whole: portable_tests,
  link_with: toy_libs,
  link_language: 'cpp',
  dependencies: [unit_test_deps, ops_dep, stepgraph_dep, vendor_dep],
  override_options: quickly,
)
test('unit', unit_tests, protocol: 'gtest', suite: 'host', timeout: 600)

test(
  'providers',
  executable('provider-test', 'cli/provider_test.cc', dependencies: [gtest_dep, cli_internal_dep, cli_dep], link_language: 'cpp', override_options: quickly),
  protocol: 'gtest',
  suite: 'host',
)

# By name: the program, the samples, the device and the suite.
targets = {'cpu': [stepgraph_exe, samples, 'cpu', 'host']}
if with_simulator
  subdir('c_api')
  simulator_tests = executable(
    'unit-tests-sim',
    'graph_cache/simulated/auto_test.cc',
    'graph_cache/simulated/cost_test.cc',
    'graph_cache/simulated/failure_test.cc',
    'graph_cache/simulated/graph_memory_test.cc',
    'graph_cache/simulated/region_test.cc',
    'graph_cache/simulated/sampling_test.cc',
    'graph_cache/simulated/timing_test.cc',
    simulate.process('graph_cache/simulated/update_test.cu'),
    'report/simulated/verdict_test.cc',
    with_cupti ? ['engine/simulated_kernel_timer_test.cc', 'graph_cache/simulated/kernel_times_test.cc'] : [],
    c_api_test,
    planted_faults_test,
    simulated_platform,
    link_with: toy_sim_libs,
    link_whole: portable_tests,
    dependencies: [unit_test_deps, ops_sim_dep, api_dep, c_api_sim_dep, cupti_headers_dep],
    override_options: quickly,
  )
  test('unit on the simulator', simulator_tests, protocol: 'gtest', suite: 'simulator', timeout: 2400)
  stepgraph_sim_exe = executable('stepgraph-sim', link_whole: workloads_lib, dependencies: cli_sim_dep)
  targets += {'simulator': [stepgraph_sim_exe, simulated_samples, 'cuda', 'simulator']}
endif

# Suites in Python that run the program and the samples.
with_mpirun = mpi_dep.found() and find_program('mpirun', required: false).found()
if with_mpirun
  faults = static_library('faults', 'ranks/faults.cc', cpp_args: mpi_args, dependencies: [cli_headers_dep, cuda_backend_headers_dep, mpi_dep], override_options: quickly)
endif
here = meson.current_source_dir()
foreach name, target : targets
  env = {
    'PYTHONPATH': ':'.join([here / 'support', here / 'cli']),
    'STEPGRAPH': target[0].full_path(),
    'STEPGRAPH_SAMPLES': fs.parent(target[1][0].full_path()),
    'STEPGRAPH_TEST_DEVICE': target[2],
    'STEPGRAPH_TEST_NVTX': with_cuda ? nvtx_logger[0].full_path() : '',
  }
  foreach folder : ['cli', 'system/samples']
    test(
      fs.name(folder) + f' on the @name@',
      python,
      args: [discover, here / folder],
      env: env,
      depends: [target[0], target[1], nvtx_logger],
      suite: target[3],
      timeout: 900,
    )
  endforeach
  if with_mpirun and (name == 'cpu' or with_nccl)
    faults_exe = executable(f'faults-@name@', link_whole: faults, link_language: 'cpp', dependencies: name == 'cpu' ? cli_dep : cli_sim_dep)
    test(
      f'ranks on the @name@',
      python,
      args: [discover, here / 'ranks'],
      env: env + {'STEPGRAPH_TEST_FAULTS': faults_exe.full_path()},
      depends: [target[0], target[1], faults_exe],
      suite: 'ranks',
      is_parallel: false,
      timeout: 1800,
    )
  endif
endforeach

subdir('compatibility')
subdir('system')
if get_option('python') == 'yes'
  subdir('python')
endif

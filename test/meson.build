fs = import('fs')
gtest_dep = dependency('gmock', required: get_option('tests'), allow_fallback: true, include_type: 'system', disabler: true)
python = find_program('python3', required: get_option('tests'), disabler: true)
# Tests are many, and none is about speed.
quickly = {'optimization': '0'}

test_inc = include_directories('support', 'cuda', '../graph_cache', '../ops')
test_headers_dep = declare_dependency(
  include_directories: test_inc,
  dependencies: [gtest_dep, cli_headers_dep, internal_dep, json_dep, cuda_backend_headers_dep],
)

# These run on each back end: the CPU, the simulator, and a GPU if there is one.
portable_sources = files(
  'engine/arena_test.cc',
  'engine/stream_contract_test.cc',
  'graph_cache/audit_test.cc',
  'graph_cache/graph_cache_test.cc',
  'graph_cache/replay_check_test.cc',
  'graph_cache/step_test.cc',
  'ops/elementwise_cases.cc',
  'ops/image_cases.cc',
  'ops/layers_test.cc',
  'ops/layout_cases.cc',
  'ops/linear_cases.cc',
  'ops/loss_cases.cc',
  'ops/norm_cases.cc',
  'ops/op_test.cc',
  'ops/sequence_cases.cc',
  'ops/training_test.cc',
  'support/testing.cc',
  'support/toy.cc',
)
host_sources = files(
  'engine/cpu_stream_test.cc',
  'engine/values_test.cc',
  'graph_cache/policy_test.cc',
  'ops/cpu_pool_test.cc',
  'ops/safetensors_test.cc',
  'report/analysis_test.cc',
  'report/report_test.cc',
  'support/real_platform.cc',
)
toy_libs = []
vendor_dep = []
if with_cuda
  portable_sources += files('cuda/recovery_test.cc', 'cuda/vendor_test.cc', 'cuda/wrapping_test.cc')
  host_sources += files('cuda/curand_test.cc', 'cuda/signature_test.cc')
  toy_kernels = files('support/toy_kernels.cu')
  vendor_dep = dependency('cuda', modules: ['cudart', 'cublas', 'curand'], include_type: 'system')
  toy_deps = [engine_cuda_dep, declare_dependency(include_directories: [test_inc, ops_inc])]
  toy_libs = [
    static_library('toy-kernels', toy_kernels, dependencies: toy_deps),
    static_library(
      'per-thread',
      'cuda/per_thread.cu',
      cuda_args: '--default-stream=per-thread',
      dependencies: toy_deps,
    ),
  ]
endif
portable_tests = static_library(
  'portable-tests',
  portable_sources,
  cpp_args: '-fopenmp-simd',
  dependencies: test_headers_dep,
  override_options: quickly,
)
unit_tests = executable(
  'unit-tests',
  host_sources,
  include_directories: report_internal_inc,
  link_whole: portable_tests,
  link_with: toy_libs,
  link_language: 'cpp',
  dependencies: [test_headers_dep, ops_dep, report_dep, cuda_backend_dep, vendor_dep],
  override_options: quickly,
)
test('unit', unit_tests, protocol: 'gtest', suite: 'host', timeout: 600)

# By name: the program, the samples, the device and the suite.
targets = {'cpu': [stepgraph_exe, samples, 'cpu', 'host']}
if with_cuda and gtest_dep.found()
  subdir('cuda_sim')
  subdir('null_device')
  subdir('simulator')
  subdir('hardware')
  stepgraph_sim_exe = executable(
    'stepgraph-sim',
    link_whole: workloads_lib,
    dependencies: cli_sim_dep,
  )
  targets += {'simulator': [stepgraph_sim_exe, simulated_samples, 'cuda', 'simulator']}
endif

subdir('compatibility')
subdir('fuzz')
subdir('stress')

nvtx_logger = []
if with_cuda
  nvtx_logger += shared_module('nvtx-logger', 'support/nvtx_logger.cc', dependencies: cuda_headers_dep)
endif

discover = ['-B', '-m', 'unittest', 'discover', '--start-directory']
foreach name, target : targets
  foreach folder : ['cli', 'samples']
    test(
      f'@folder@ on the @name@',
      python,
      args: [discover, meson.current_source_dir() / folder],
      env: {
        'STEPGRAPH': target[0].full_path(),
        'STEPGRAPH_SAMPLES': fs.parent(target[1][0].full_path()),
        'STEPGRAPH_TEST_DEVICE': target[2],
        'STEPGRAPH_TEST_NVTX': with_cuda ? nvtx_logger[0].full_path() : '',
      },
      depends: [target[0], target[1], nvtx_logger],
      suite: target[3],
      timeout: 900,
    )
  endforeach
endforeach
if find_program('mpirun', required: false).found() and mpi_dep.found()
  faults = static_library('faults', 'ranks/faults.cc', dependencies: [cli_headers_dep, cuda_backend_headers_dep], override_options: quickly)
  linked_with = {'cpu': cli_dep} + (with_nccl and 'simulator' in targets ? {'simulator': cli_sim_dep} : {})
  foreach name, dep : linked_with
    target = targets[name]
    faults_exe = executable(f'faults-@name@', link_whole: faults, link_language: 'cpp', dependencies: dep)
    test(
      f'ranks on the @name@',
      python,
      args: [discover, meson.current_source_dir() / 'ranks'],
      env: {
        'PYTHONPATH': meson.current_source_dir() / 'cli',
        'STEPGRAPH': target[0].full_path(),
        'STEPGRAPH_SAMPLES': fs.parent(target[1][0].full_path()),
        'STEPGRAPH_TEST_DEVICE': target[2],
        'STEPGRAPH_TEST_FAULTS': faults_exe.full_path(),
      },
      depends: [target[0], target[1], faults_exe],
      suite: 'ranks',
      is_parallel: false,
      timeout: 1800,
    )
  endforeach
endif
test('docs', python, args: [discover, meson.current_source_dir() / 'docs'], suite: 'docs')
test(
  'use from outside',
  python,
  args: [discover, meson.current_source_dir() / 'install'],
  env: {'STEPGRAPH_BUILD': meson.global_build_root()},
  depends: stepgraph_exe,
  suite: 'install',
  timeout: 900,
)
if 'simulator' in targets
  test(
    'simulate',
    python,
    args: [discover, meson.current_source_dir() / 'simulate'],
    env: {'STEPGRAPH_BUILD': meson.global_build_root()},
    depends: stepgraph_sim_exe,
    suite: 'install',
    timeout: 900,
  )
endif
if get_option('python') == 'yes'
  # In front of what the caller has there, which may be another PyTorch.
  python_env = environment()
  python_env.prepend('PYTHONPATH', meson.project_build_root() / 'python', meson.current_source_dir() / 'python')
  test(
    'python',
    py,
    args: [discover, meson.current_source_dir() / 'python'],
    env: python_env,
    depends: python_package,
    suite: 'python',
    timeout: 900,
  )
  if 'simulator' in targets
    null_env = environment({'STEPGRAPH_TEST_DEVICE': 'cuda'})
    null_env.prepend('PYTHONPATH', meson.current_source_dir() / 'python')
    launch = ['-B', files('null_device/launch.py'), '--build', meson.project_build_root()]
    foreach name, suite : {
      'python on the null device': ['python', ['--values']],
      'graphs and memory on the null device': ['python_null', []],
    }
      test(
        name,
        py,
        args: [launch, suite[1], '-m', 'unittest', 'discover', '-s', meson.current_source_dir() / suite[0]],
        env: null_env,
        depends: [python_package, null_device_lib],
        suite: 'python',
        timeout: 1800,
      )
    endforeach
  endif
  test('pip', py, args: [discover, meson.current_source_dir() / 'python_install'], suite: 'install', timeout: 1800)
endif

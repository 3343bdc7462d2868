# The libraries again, with simulated kernels. Their host code is the same objects.
ops_sim_lib = static_library(
  'ops-sim',
  simulate.process(ops_kernels),
  objects: ops_host.extract_all_objects(recursive: false),
  include_directories: [ops_inc, ops_kernels_inc],
  dependencies: [engine_sim_dep, ops_link_deps],
)
ops_sim_dep = declare_dependency(
  link_with: ops_sim_lib,
  include_directories: ops_inc,
  dependencies: engine_sim_dep,
)
ranks_sim_dep = declare_dependency(
  link_with: static_library(
    'ranks-sim',
    objects: ranks_host.extract_all_objects(recursive: false),
    dependencies: [engine_sim_dep, internal_dep, mpi_dep, dl_dep],
  ),
  include_directories: ranks_inc,
)
if with_nccl
  nccl_sim_lib = static_library(
    'nccl-sim',
    '../cuda_sim/nccl.cc',
    cpp_args: mpi_args,
    include_directories: [sim_inc, sim_rules_inc],
    dependencies: [cuda_headers_dep, mpi_dep],
  )
  # The program's own NCCL is found before any library.
  ranks_sim_dep = declare_dependency(
    link_whole: nccl_sim_lib,
    link_args: '-Wl,--export-dynamic-symbol=nccl*',
    dependencies: ranks_sim_dep,
  )
endif
cli_sim_lib = static_library(
  'cli-sim',
  objects: cli_host.extract_all_objects(recursive: false),
  dependencies: [ops_sim_dep, report_dep, internal_dep, zlib_deps],
)
cli_sim_dep = declare_dependency(
  link_with: cli_sim_lib,
  include_directories: cli_inc,
  dependencies: [ranks_sim_dep, ops_sim_dep, report_dep],
)

simulated_samples = []
foreach name, source : host_samples
  simulated_samples += executable('sample-' + name, source, dependencies: cli_sim_dep)
endforeach
foreach name, source : cuda_samples
  simulated_samples += executable(
    'sample-' + name,
    simulate.process(source),
    dependencies: [ops_sim_dep, report_dep],
    override_options: quickly,
  )
endforeach

toy_sim_deps = [sim_kernel_dep, declare_dependency(include_directories: [test_inc, ops_inc])]
toy_sim_libs = [
  static_library('toy-kernels', simulate.process(toy_kernels), dependencies: toy_sim_deps),
  static_library(
    'per-thread',
    simulate.process('../cuda/per_thread.cu'),
    cpp_args: '-DCUDA_API_PER_THREAD_DEFAULT_STREAM',
    dependencies: toy_sim_deps,
  ),
]
simulator_tests = executable(
  'unit-tests',
  'cost_test.cc',
  'failure_test.cc',
  'region_test.cc',
  'timing_test.cc',
  '../support/simulated_platform.cc',
  simulate.process('planted_faults_test.cu'),
  link_with: toy_sim_libs,
  link_whole: portable_tests,
  dependencies: [test_headers_dep, ops_sim_dep, report_dep],
  override_options: quickly,
)
test('unit on the simulator', simulator_tests, protocol: 'gtest', suite: 'simulator', timeout: 2400)

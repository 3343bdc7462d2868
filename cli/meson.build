cli_inc = include_directories('include')
format_deps = [
  dependency('zlib', include_type: 'system'),
  dependency('minizip', include_type: 'system'),
  meson.get_compiler('cpp').find_library('csv', has_headers: 'csv.h'),
]
cli_headers_dep = declare_dependency(
  include_directories: [cli_inc, ops_inc, ranks_inc, report_inc, graph_cache_inc, engine_inc],
  dependencies: api_dep.partial_dependency(includes: true),
)
cli_internal_dep = declare_dependency(include_directories: 'internal', dependencies: [cli_headers_dep, cli_support_dep])

# Compiled once, and linked both with CUDA and with the simulator.
cli_host = static_library(
  'cli-host',
  'command_line.cc',
  'commands/check.cc',
  'commands/csv_log.cc',
  'commands/doctor.cc',
  'commands/graph.cc',
  'commands/own_file.cc',
  'commands/progress.cc',
  'commands/run_keeper.cc',
  'commands/sweep.cc',
  'commands/sweep_point.cc',
  'commands/train.cc',
  'data/array_names.cc',
  'data/csv_rows.cc',
  'data/doubts.cc',
  'data/file_provider.cc',
  'data/folder.cc',
  'data/generating_provider.cc',
  'data/idx.cc',
  'data/image_axes.cc',
  'data/loader.cc',
  'data/npy.cc',
  'data/npz.cc',
  'data/source.cc',
  'data/table.cc',
  'data/text.cc',
  'data/tokens.cc',
  'training/checkpoint.cc',
  'training/contents.cc',
  'training/devices.cc',
  'training/evaluation.cc',
  'training/registry.cc',
  'training/setup.cc',
  'training/trainer.cc',
  'training/weights.cc',
  cpp_args: '-fopenmp-simd',
  cpp_pch: precompiled,
  dependencies: [cli_internal_dep, dependency('CLI11', include_type: 'system'), json_dep, format_deps, cuda_backend_headers_dep],
)
# An object of its own, which the linker leaves out of a program that has a main.
cli_main = static_library('cli-main', 'main.cc', dependencies: cli_headers_dep)
cli_parts = [cli_host, cli_support_lib, cli_main]

cli_lib = library(
  'stepgraph-cli',
  link_whole: cli_parts,
  dependencies: [ops_dep, ranks_dep, stepgraph_dep, internal_dep, format_deps],
  install: true,
)
cli_dep = declare_dependency(link_with: cli_lib, include_directories: cli_inc, dependencies: [ops_dep, ranks_dep, stepgraph_dep])

# Whole, as nothing but their registrations refers to them.
workloads_lib = static_library('workloads', workload_sources, dependencies: cli_headers_dep)
stepgraph_exe = executable(
  'stepgraph',
  link_whole: workloads_lib,
  dependencies: cli_dep,
  link_language: 'cpp',
  install: true,
  install_rpath: toolkit_rpath,
)

# The product again, with simulated kernels. Its host code is the same objects.
engine_sim_lib = static_library(
  'engine-sim',
  simulate.process(engine_kernels),
  link_whole: engine_cuda_host,
  link_with: sim_lib,
  dependencies: [sim_kernel_dep, engine_kernels_dep, internal_dep, dl_dep],
)
engine_sim_dep = declare_dependency(link_with: engine_sim_lib, dependencies: sim_kernel_dep)

c_api_sim_dep = declare_dependency(
  link_with: static_library('c-api-sim', link_whole: c_api_objects, dependencies: [engine_sim_dep, graph_cache_dep, absl_deps]),
  include_directories: c_api_inc,
  dependencies: engine_sim_dep,
)

ops_sim_lib = static_library(
  'ops-sim',
  simulate.process(ops_kernels),
  link_whole: ops_host,
  dependencies: [engine_sim_dep, ops_kernels_dep, ops_link_deps],
)
ops_sim_dep = declare_dependency(link_with: ops_sim_lib, include_directories: ops_inc, dependencies: engine_sim_dep)

ranks_sim_dep = declare_dependency(
  link_with: static_library('ranks-sim', link_whole: ranks_host, dependencies: [engine_sim_dep, internal_dep, mpi_dep, dl_dep]),
  include_directories: ranks_inc,
  # The program's own NCCL is found before any library.
  link_whole: with_nccl ? nccl_sim_lib : [],
  link_args: with_nccl ? '-Wl,--export-dynamic-symbol=nccl*' : [],
)

cli_sim_dep = declare_dependency(
  link_with: static_library('cli-sim', link_whole: cli_parts, dependencies: [ops_sim_dep, report_dep, internal_dep, format_deps]),
  include_directories: cli_inc,
  dependencies: [ranks_sim_dep, ops_sim_dep, api_dep],
)

simulated_samples = []
foreach name, source : host_samples
  simulated_samples += executable('sample-' + name, source, dependencies: cli_sim_dep)
endforeach
foreach name, source : cuda_samples
  simulated_samples += executable(
    'sample-' + name,
    simulate.process(source),
    dependencies: [ops_sim_dep, api_dep],
    override_options: quickly,
  )
endforeach
foreach name, source : c_api_samples
  if name != 'thrust-loop'  # Only nvcc can compile Thrust's kernels.
    simulated_samples += executable('sample-' + name, simulate.process(source), dependencies: c_api_sim_dep, override_options: quickly)
  endif
endforeach

ranks_inc = include_directories('include')
mpi_dep = dependency('mpi', language: 'cpp', required: get_option('mpi'), include_type: 'system')
with_nccl = mpi_dep.found() and with_cuda and cpp.has_header('nccl.h', dependencies: cuda_headers_dep)

ranks_sources = files('join.cc')
if mpi_dep.found()
  ranks_sources += files('mpi_ranks.cc', 'watchdog.cc', with_nccl ? 'nccl_group.cc' : 'without_nccl.cc')
endif
# Without the C++ bindings that mpi.h would bring in.
mpi_args = ['-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX']

# Compiled once, and linked both with CUDA and with the simulator.
ranks_host = static_library(
  'ranks-host',
  ranks_sources,
  cpp_args: [mpi_args, '-DSTEPGRAPH_WITH_MPI=@0@'.format(mpi_dep.found().to_int())],
  include_directories: ranks_inc,
  dependencies: [internal_dep, mpi_dep, cuda_backend_headers_dep],
)
ranks_lib = library(
  'stepgraph-ranks',
  link_whole: ranks_host,
  dependencies: [engine_dep, internal_dep, mpi_dep, dl_dep, cuda_backend_dep],
  install: true,
)
ranks_dep = declare_dependency(link_with: ranks_lib, include_directories: ranks_inc, dependencies: engine_dep)

# Four packages: stepgraph wraps and times a loop, stepgraph-ops adds the ops, stepgraph-ranks adds
# JoinRanks, and stepgraph-cli has all of these, with the commands and their main. With CUDA there
# is a fifth, stepgraph-c, for the C API.
meson.override_dependency('stepgraph', stepgraph_dep)
meson.override_dependency('stepgraph-ops', declare_dependency(dependencies: [ops_dep, stepgraph_dep]))
meson.override_dependency('stepgraph-ranks', declare_dependency(dependencies: [ranks_dep, stepgraph_dep]))
meson.override_dependency('stepgraph-cli', cli_dep)

# Spelt out, because nvcc refuses the -pthread, -fopenmp and -Wl options that Meson would put there.
cuda_flags = []
cuda_libraries = []
if with_cuda
  cuda_flags = '-I' + toolkit / 'include'
  cudart_libraries = ['-L' + toolkit / 'lib64', '-L' + toolkit / 'lib', '-lcudart']
  cuda_libraries = ['-lstepgraph-cuda', cudart_libraries]
endif
absl_libraries = []
if absl_deps[0].type_name() == 'pkgconfig'
  query = [find_program('pkg-config'), '--libs-only-L', '--libs-only-l']
  foreach module : absl_deps
    query += module.name()
  endforeach
  absl_libraries = run_command(query, check: true).stdout().split()
endif

pkgconfig = import('pkgconfig')
pkgconfig.generate(
  name: 'stepgraph',
  description: 'Captures a training step once per shape, replays it, and accounts for its time',
  extra_cflags: cuda_flags,
  libraries: [
    '-L${libdir}',
    '-lstepgraph-report',
    '-lstepgraph-graph-cache',
    cuda_libraries,
    '-lstepgraph-engine',
    absl_libraries,
    '-lpthread',
    '-ldl',
  ],
)
pkgconfig.generate(
  name: 'stepgraph-ops',
  description: 'Tensors, autodiff, layers and optimizers for stepgraph',
  libraries: [
    '-L${libdir}',
    '-lstepgraph-ops',
    with_cuda ? '-lcublasLt' : [],
    '-ldnnl',
    cpp.get_id() == 'clang' ? '-lomp' : '-lgomp',
  ],
  requires: 'stepgraph',
)
mpi_libraries = []
if mpi_dep.found()
  wrapper = find_program('mpicc', required: false)
  shown = wrapper.found() ? run_command(wrapper, '-show', check: false).stdout() : '-lmpi'
  foreach word : shown.split()
    mpi_libraries += word.startswith('-L') or word.startswith('-l') ? word : []
  endforeach
endif
pkgconfig.generate(
  name: 'stepgraph-ranks',
  description: 'Data-parallel steps for stepgraph, on MPI and NCCL',
  libraries: ['-L${libdir}', '-lstepgraph-ranks', mpi_libraries],
  requires: 'stepgraph',
)
pkgconfig.generate(
  name: 'stepgraph-cli',
  description: 'The stepgraph commands, for a program with workloads of its own',
  libraries: ['-L${libdir}', '-lstepgraph-cli', '-lcsv', '-lminizip', '-lz'],
  requires: ['stepgraph-ops', 'stepgraph-ranks'],
)
if with_cuda
  meson.override_dependency('stepgraph-c', c_api_dep)
  pkgconfig.generate(
    name: 'stepgraph-c',
    description: 'Graphs and timings for any C or CUDA program that uses a stream',
    extra_cflags: cuda_flags,
    libraries: ['-L${libdir}', '-lstepgraph-c', cudart_libraries],
  )
endif

foreach folder : ['api', 'base', 'engine', 'graph_cache', 'report', 'ops', 'ranks', 'cli'] + (with_cuda ? ['c_api', 'engine/cuda'] : [])
  install_subdir('..' / folder / 'include/stepgraph', install_dir: get_option('includedir'))
endforeach

cmake_dir = get_option('libdir') / 'cmake/stepgraph'
install_data('stepgraphConfig.cmake', install_dir: cmake_dir, install_tag: 'devel')
configure_file(
  input: 'stepgraphConfigVersion.cmake.in',
  output: 'stepgraphConfigVersion.cmake',
  configuration: {'VERSION': meson.project_version()},
  format: 'cmake@',
  install_dir: cmake_dir,
  install_tag: 'devel',
)

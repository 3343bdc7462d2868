project(
  'stepgraph',
  'cpp',
  version: '0.2.0',
  meson_version: '>=1.12',  # Older versions miss the headers of .cu files, and leave stale kernels.
  default_options: {
    'b_ndebug': 'if-release',
    'buildtype': 'release',
    'cpp_std': 'c++20',
    'cuda_std': 'c++20',
    'default_library': 'static',
    'libdir': 'lib',  # On a bare Debian, Meson would choose lib64, where CMake does not look.
    'optimization': '2',
    'pkgconfig.relocatable': true,
    # Most of a file's time goes into its headers, so files are compiled six at a time. Larger units
    # would make the first build faster still, and each edit slower.
    'unity': 'on',
    'unity_size': 6,
    'warning_level': '2',
  },
)

cpp = meson.get_compiler('cpp')
add_project_arguments(
  # GCC 13 takes any reference from a call with a temporary argument for a dangling one.
  cpp.get_supported_arguments('-Wno-dangling-reference', '-Wno-missing-field-initializers', '-Wnon-virtual-dtor'),
  language: 'cpp',
)

with_cuda = add_languages('cuda', required: get_option('cuda'), native: false)
if with_cuda
  nvcc = meson.get_compiler('cuda')
  with_cuda = get_option('cuda').require(
    nvcc.version().version_compare('>=12.4'),
    error_message: 'the CUDA toolkit must be 12.4 or newer',
  ).allowed()
endif
toolkit_rpath = ''
if with_cuda
  # Naming the modules links the runtime dynamically, so that the application has one copy of it.
  cudart_dep = dependency('cuda', modules: ['cudart'], include_type: 'system')
  cublas_dep = dependency('cuda', modules: ['cudart', 'cublasLt'], include_type: 'system')
  cuda_headers_dep = cudart_dep.partial_dependency(compile_args: true, includes: true)
  toolkit = import('fs').parent(import('fs').parent(find_program(nvcc.cmd_array()[-1]).full_path()))
  # For what is installed, as the loader need not know where the toolkit is.
  toolkit_rpath = ':'.join([toolkit / 'lib64', toolkit / 'lib'])
  architectures = get_option('gpu_architectures')
  if architectures.length() == 0
    # Machine code runs on all of its family: sm_80's on sm_86 and sm_89.
    architectures = ['75', '80', '90']
    if nvcc.version().version_compare('>=12.8')
      architectures += ['100', '120']
    endif
  endif
  nvcc_args = ['-Xcompiler=-Wno-missing-field-initializers']
  nvcc_args += '-gencode=arch=compute_@0@,code=compute_@0@'.format(architectures[0])
  foreach architecture : architectures
    nvcc_args += '-gencode=arch=compute_@0@,code=sm_@0@'.format(architecture)
  endforeach
  add_project_arguments(nvcc_args, language: 'cuda')
endif
add_project_arguments(
  '-DSTEPGRAPH_WITH_CUDA=@0@'.format(with_cuda.to_int()),
  '-DSTEPGRAPH_VERSION="@0@"'.format(meson.project_version()),
  language: 'cpp',
)

absl_deps = []
foreach module : ['cleanup', 'flat_hash_map', 'str_format', 'strings']
  absl_deps += dependency('absl_' + module, include_type: 'system')
endforeach
json_dep = dependency('nlohmann_json', include_type: 'system')
threads_dep = dependency('threads')
dl_dep = dependency('dl')

# For daily edits, with -Dunity=off. Beside units, it would save no more than it costs.
precompiled = get_option('unity') == 'off' ? meson.current_source_dir() / 'tools/precompiled.h' : []

install_cpp = get_option('python') != 'only'

# Each library has public headers in include/, and in internal/ those that only our own targets may
# use. Any other header is private to its library.
subdir('base')
subdir('engine')
subdir('graph_cache/core')
subdir('report')
subdir('graph_cache')
subdir('cli/support')
if get_option('python') != 'no'
  subdir('python')
endif
if not install_cpp
  subdir_done()
endif
subdir('api')
if with_cuda
  subdir('c_api')
endif
subdir('ops')
subdir('ranks')
subdir('samples/workloads')
subdir('cli')
subdir('packaging')
if meson.is_subproject() ? get_option('tests').enabled() : get_option('tests').allowed()
  subdir('samples')
  subdir('bench')
  subdir('test')
endif

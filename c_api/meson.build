# <stepgraph/c_api.h>: one shared library, which holds the engine and exports only the C functions.
version = meson.project_version().split('.')
c_api_inc = include_directories('include')
c_api_objects = static_library(
  'c-api',
  'c_api.cc',
  'c_terms.cc',
  cpp_args: '-DSTEPGRAPH_PROJECT_VERSION_NUMBER=@0@'.format(10000 * version[0].to_int() + 100 * version[1].to_int() + version[2].to_int()),
  include_directories: c_api_inc,
  dependencies: [graph_cache_internal_dep, report_internal_dep, cuda_backend_headers_dep],
)
exports = meson.current_source_dir() / 'exports.map'
c_api_lib = shared_library(
  'stepgraph-c',
  link_whole: c_api_objects,
  link_language: 'cpp',
  link_args: '-Wl,--version-script=' + exports,
  link_depends: exports,
  dependencies: [graph_cache_dep, cuda_backend_dep, absl_deps],
  version: meson.project_version(),
  soversion: 0,  # It changes only if a function's signature or meaning does.
  # So that a program with its own copy of the runtime can be linked with this library alone.
  install_rpath: toolkit_rpath,
  install: true,
)
c_api_dep = declare_dependency(link_with: c_api_lib, include_directories: c_api_inc, dependencies: cudart_dep)

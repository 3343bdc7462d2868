# What every library needs: errors, dtypes, text and files. Its two public headers are installed
# among the engine's, and its code goes into the engine's archive.
base_inc = include_directories('include')
base_internal_dep = declare_dependency(include_directories: [base_inc, 'internal'], dependencies: absl_deps)
base_lib = static_library('base', 'dtype.cc', 'elements.cc', 'files.cc', 'machine.cc', 'text.cc', dependencies: base_internal_dep)

py = import('python').find_installation(pure: false)
nanobind = run_command(py, '-c', 'import nanobind; print(nanobind.__path__[0])', check: true).stdout().strip()
nanobind_dep = declare_dependency(
  compile_args: [
    '-isystem' + nanobind / 'include',
    '-isystem' + nanobind / 'ext/robin_map/include',
    '-fno-strict-aliasing',
  ],
)
pythons = [py]
if get_option('bundle_python') != ''
  other = import('python').find_installation(get_option('bundle_python'), pure: false)
  pythons += other.language_version() != py.language_version() ? [other] : []
endif

core_sources = files(
  '../cli/console.cc',
  '../cli/destinations.cc',
  '../cli/interrupt.cc',
  '../cli/profile.cc',
  '../cli/saved_reports.cc',
  'core/cache.cc',
  'core/module.cc',
  'core/reports.cc',
  'core/watch.cc',
)
core_inc = include_directories('../cli', '../graph_cache', '../report/internal')
subdir('stepgraph')
alias_target('python-package', python_package)

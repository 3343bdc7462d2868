# The build folder gets a copy of the package beside the module, so that it can be imported there.
python_package = []
foreach each : pythons
  deps = [nanobind_dep, each.dependency(include_type: 'system')]
  python_package += each.extension_module(
    '_core',
    core_sources,
    include_directories: core_inc,
    link_with: static_library(
      'nanobind-' + each.language_version(),
      nanobind / 'src/nb_combined.cpp',
      dependencies: deps,
      gnu_symbol_visibility: 'hidden',
      override_options: {'warning_level': '0', 'werror': false},
    ),
    # Only the module's entry point is exported.
    link_args: '-Wl,--exclude-libs,ALL',
    dependencies: [deps, report_dep, internal_dep],
    subdir: 'stepgraph',
    install: each.language_version() == py.language_version(),
  )
endforeach
sources = files(
  '__init__.py',
  '__main__.py',
  '_core.pyi',
  '_keys.py',
  '_report.py',
  '_sweep.py',
  '_timed.py',
  '_tree.py',
  '_window.py',
  'py.typed',
)
py.install_sources(sources, subdir: 'stepgraph')
foreach source : sources
  python_package += import('fs').copyfile(source)
endforeach
subdir('torch')

python_package = []
foreach each : pythons
  deps = [nanobind_dep, each.dependency(include_type: 'system')]
  nanobind_lib = static_library(
    'nanobind-' + each.language_version(),
    nanobind / 'src/nb_combined.cpp',
    dependencies: deps,
    gnu_symbol_visibility: 'hidden',
    override_options: {'warning_level': '0', 'werror': false},
  )
  python_package += each.extension_module(
    '_core',
    bindings,
    link_with: [nanobind_lib, cli_support_lib, report_tools, report_objects, core_lib],
    # Only the module's entry point is exported.
    link_args: '-Wl,--exclude-libs,ALL',
    dependencies: [deps, engine_dep, core_internal_dep, cli_support_dep],
    subdir: 'stepgraph',
    install: each.language_version() == py.language_version(),
    install_tag: 'python-runtime',
  )
endforeach

here = meson.current_source_dir()
listing = run_command('find', here, '-regex', '.*\\.\\(py\\|pyi\\|typed\\)', '-printf', '%P\\n', check: true)
py.install_sources(listing.stdout().split(), subdir: 'stepgraph', preserve_path: true)
# Links beside the module make the package importable from the build folder, edits and all.
run_command('find', meson.current_build_dir(), '-maxdepth', '1', '-type', 'l', '-delete', check: true)
foreach source : listing.stdout().split()
  link = meson.current_build_dir() / source.split('/')[0]
  run_command('rm', '-rf', link, check: true)
  run_command('ln', '-s', here / source.split('/')[0], link, check: true)
endforeach

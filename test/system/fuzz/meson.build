# Only Clang can link it, so other compilers get the harness alone, which keeps it compiling.
fuzz_harness = static_library('fuzz-harness', 'parsers.cc', dependencies: cli_internal_dep, override_options: quickly)
if cpp.get_id() == 'clang'
  executable(
    'fuzzer',
    link_whole: fuzz_harness,
    link_with: [cli_host, cli_support_lib],
    link_args: '-fsanitize=fuzzer',
    dependencies: [ops_dep, ranks_dep, stepgraph_dep, internal_dep, format_deps],
    build_by_default: false,
  )
endif

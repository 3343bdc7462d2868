# Only Clang can link it, so other compilers get the harness alone, which keeps it compiling.
fuzz_harness = static_library(
  'fuzz-harness',
  'parsers.cc',
  include_directories: ['../../cli', '../../engine/cuda', report_internal_inc],
  dependencies: [cli_headers_dep, internal_dep],
  override_options: quickly,
)
if cpp.get_id() == 'clang'
  executable(
    'fuzzer',
    '../../engine/cuda/signature.cc',
    link_whole: fuzz_harness,
    link_args: '-fsanitize=fuzzer',
    objects: cli_host.extract_objects(cli_readers),
    dependencies: [ops_dep, report_dep, internal_dep, zlib_deps],
    build_by_default: false,
  )
endif

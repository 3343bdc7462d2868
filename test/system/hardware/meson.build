probes_inc = include_directories('../support')
executable(
  'probes',
  'probes.cc',
  include_directories: probes_inc,
  link_with: toy_libs,
  link_language: 'cpp',
  dependencies: [stepgraph_dep, internal_dep, vendor_dep, ops_dep, cublas_dep],
)
test(
  'probes on the simulator',
  executable(
    'probes-sim',
    'probes.cc',
    include_directories: probes_inc,
    link_with: toy_sim_libs,
    dependencies: [report_dep, internal_dep, ops_sim_dep],
  ),
  suite: 'simulator',
)
